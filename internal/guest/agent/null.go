//go:build linux

package agent

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// null is first opened before the app starts, so that a guest which removes /dev/null can still run commands.
var null = sync.OnceValues(func() (int, error) { return unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0) })

func openNull() (*os.File, error) {
	fd, err := null()
	if err == nil {
		fd, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	}
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: os.DevNull, Err: err}
	}
	return os.NewFile(uintptr(fd), os.DevNull), nil
}
