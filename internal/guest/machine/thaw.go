//go:build linux

package machine

import (
	"encoding/binary"
	"fmt"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Generator is the guest kernel's source of random bytes.
type Generator struct{ device *os.File }

// OpenGenerator must come before the app, which could replace the device.
func OpenGenerator() (Generator, error) {
	device, err := os.Open("/dev/urandom")
	return Generator{device}, err
}

// Reseed makes all that is read from now on depend on seed.
func (g Generator) Reseed(seed []byte) error {
	// This is struct rand_pool_info of random(4).
	info := binary.NativeEndian.AppendUint32(nil, uint32(8*len(seed)))
	info = append(binary.NativeEndian.AppendUint32(info, uint32(len(seed))), seed...)
	for _, request := range []uintptr{unix.RNDADDENTROPY, unix.RNDRESEEDCRNG} {
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, g.device.Fd(), request, uintptr(unsafe.Pointer(&info[0]))); errno != 0 {
			return fmt.Errorf("reseeding the kernel's generator: %w", errno)
		}
	}
	return nil
}

// SetClock sets the time of day.
func SetClock(now time.Time) error {
	spec := unix.NsecToTimespec(now.UnixNano())
	return os.NewSyscallError("clock_settime", unix.ClockSettime(unix.CLOCK_REALTIME, &spec))
}
