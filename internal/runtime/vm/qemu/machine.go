//go:build linux

package qemu

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/runtime/host/cgroup"
	"github.com/sandpit/sandpit/internal/runtime/host/process"
)

// logBytes is all that the guest's console and QEMU's error output can ever take.
const logBytes = 16 << 10

// Options describe a machine. The caller still owns the files after Start.
//
// QEMU cannot change Image, or the Memory of a restore, which must be open only for reading and still have
// their names. It may be able to change the other files, so those must be the machine's own.
type Options struct {
	// Dir is where the process is recorded.
	Dir string
	// Jailer is sandpit-guest, which hides the host's files from QEMU.
	Jailer          *os.File
	Group           *cgroup.Group
	KVM             bool
	MemoryMiB, CPUs int
	// Memory is what the machine's memory starts as. It is mapped privately, so machines can share it.
	Memory *os.File
	// NoMerging keeps the host's KSM from sharing the machine's pages with any that are equal.
	NoMerging bool
	// Image is the read-only disk, and Layer the writable one.
	Image, Layer *os.File
	// Link carries a frame in each datagram, and GatewayEnd is its far end.
	Link, GatewayEnd *os.File
	MAC              string
	MTU              int

	// Restore has the machine wait for [Machine.Load]. Without it, the kernel boots.
	Restore           bool
	Kernel, Initramfs *os.File
	InitArgs          []string
}

// Machine is a running QEMU.
type Machine struct {
	*process.Process
	control *control
	log     *os.File
	// incoming is the pipe from which a restore reads, since QEMU 11 takes no regular file for -incoming fd.
	incoming *os.File
}

// Start returns before the machine runs. It outlives this process.
func (p Program) Start(o Options) (_ *Machine, err error) {
	var ours, kept process.Files
	defer ours.Close()
	defer func() {
		if err != nil {
			kept.Close()
		}
	}()
	stdin, recorded, err := os.Pipe()
	ours.Add(recorded, err)
	monitorEnd, controlEnd, err := process.SocketPair(unix.SOCK_STREAM)
	log := kept.Add(newLog())
	files := []*os.File{
		stdinFD:      ours.Add(stdin, nil),
		stdoutFD:     log,
		stderrFD:     log,
		jailerFD:     o.Jailer,
		monitorFD:    ours.Add(monitorEnd, err),
		linkFD:       o.Link,
		memoryFD:     o.Memory,
		imageFD:      o.Image,
		layerFD:      o.Layer,
		devicesFD:    ours.Add(memoryFile("devices")),
		controlEndFD: ours.Add(controlEnd, nil),
		gatewayEndFD: o.GatewayEnd,
	}
	m := &Machine{log: log}
	shared := []int{imageFD}
	if o.Restore {
		saved, incoming, err := os.Pipe()
		m.incoming = kept.Add(incoming, err)
		files, shared = append(files, ours.Add(saved, nil)), append(shared, memoryFD)
	} else {
		files = append(files, o.Kernel, o.Initramfs)
	}
	unprotected, withholdErr := writeProtect(files, shared)
	if err := errors.Join(ours.Err, kept.Err, withholdErr); err != nil {
		return nil, err
	}
	options := process.Options{Dir: o.Dir, Program: o.Jailer, Files: files, Group: o.Group,
		Args: append([]string{"sandpit-guest", "jail", strings.Join(p.visiblePaths(o.KVM), ":"), unprotected, p.Path}, o.arguments()...)}
	if o.KVM {
		options.GID = kvmGroup()
	}
	if m.Process, err = process.Start(options); err != nil {
		return nil, fmt.Errorf("starting QEMU: %w", err)
	}
	if _, err = recorded.Write([]byte{0}); err == nil {
		m.control, err = newControl(controlEnd)
	}
	if err != nil {
		m.Kill()
		return nil, err
	}
	return m, nil
}

// writeProtect keeps QEMU from changing the files that other machines use, and lists those that only the jailer can protect.
func writeProtect(files []*os.File, shared []int) (string, error) {
	var unprotected []string
	for _, fd := range shared {
		if safe, err := process.WriteProtect(files[fd]); err != nil {
			return "", err
		} else if !safe {
			unprotected = append(unprotected, strconv.Itoa(fd))
		}
	}
	return strings.Join(unprotected, ","), nil
}

// Adopt opens the machine that any process started in dir, and the far end of its link.
func Adopt(dir string) (m *Machine, gatewayEnd *os.File, err error) {
	m = &Machine{}
	if m.Process, err = process.Find(dir); err != nil {
		return nil, nil, err
	}
	var files process.Files
	controlEnd := files.Add(m.File(controlEndFD, "monitor"))
	defer controlEnd.Close()
	m.log, gatewayEnd = files.Add(m.File(stderrFD, "console")), files.Add(m.File(gatewayEndFD, "link"))
	if err = files.Err; err == nil {
		m.control, err = newControl(controlEnd)
	}
	if err != nil {
		files.Close()
		m.Detach()
		return nil, nil, err
	}
	return m, gatewayEnd, nil
}

// Close frees our descriptors of the machine, whether or not it has ended.
func (m *Machine) Close() {
	m.control.conn.Close()
	m.log.Close()
	m.incoming.Close()
}

// Pause halts the machine, with every write to its disk done. A repeat is safe.
func (m *Machine) Pause() error { return m.control.call("stop", nil) }

// Resume undoes Pause. A repeat is safe.
func (m *Machine) Resume() error { return m.control.call("cont", nil) }

// ErrorLog returns the start of what QEMU and the guest's console have said. It may hold any bytes.
func (m *Machine) ErrorLog() string {
	text := make([]byte, 1024)
	n, _ := m.log.ReadAt(text, 0)
	return string(bytes.TrimSpace(bytes.Trim(text[:n], "\x00")))
}

func memoryFile(name string) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

// newLog makes a file that cannot grow.
func newLog() (*os.File, error) {
	log, err := memoryFile("console")
	if err == nil {
		err = log.Truncate(logBytes)
	}
	if err == nil {
		_, err = unix.FcntlInt(log.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	}
	return log, err
}
