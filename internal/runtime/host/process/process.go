//go:build linux

// Package process starts the host process behind a guest, in namespaces of its own, and lets any later sandpit find it again.
package process

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/util/bounded"
)

// ErrGone says that a process has ended.
var ErrGone = errors.New("the guest's process is gone")

// Process holds a descriptor of a process, so it can never signal another that has taken over its id.
type Process struct {
	pid   int
	pidfd *os.File
	done  chan struct{}
}

// Ended stands for a process that is gone.
func Ended() *Process {
	p := &Process{done: make(chan struct{})}
	close(p.done)
	return p
}

// identify returns a string that is unique to a process, even across reboots.
func identify(pid int) (string, error) {
	const threads, startTime = 17, 19 // counted from after the process's name
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return "", err
	}
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", err
	}
	fields := strings.Fields(string(stat)[strings.LastIndexByte(string(stat), ')')+1:])
	if len(fields) <= startTime || fields[0] == "Z" && fields[threads] == "1" {
		return "", ErrGone
	}
	return fmt.Sprintf("%d %s %s", pid, fields[startTime], bootID), nil
}

// watch takes over the descriptor, and waits in Go's poller, which costs no thread.
func watch(pid, pidfd int) *Process {
	_ = unix.SetNonblock(pidfd, true) // cannot fail on an open descriptor
	p := &Process{pid: pid, pidfd: os.NewFile(uintptr(pidfd), "process"), done: make(chan struct{})}
	go func() {
		defer close(p.done)
		defer p.pidfd.Close()
		if raw, err := p.pidfd.SyscallConn(); err == nil {
			_ = raw.Read(reapIfEnded)
		}
	}()
	return p
}

func reapIfEnded(pidfd uintptr) bool {
	n, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
	if err == unix.EINTR {
		return reapIfEnded(pidfd)
	}
	if n > 0 {
		var info unix.Siginfo
		_ = unix.Waitid(unix.P_PIDFD, int(pidfd), &info, unix.WEXITED, nil) // fails if it is not our child
	}
	return n > 0
}

// Done is closed when the process and all of its children have ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Signal signals the process, not the guest within it.
func (p *Process) Signal(signal unix.Signal) error {
	return p.withPidfd(func(fd int) error { return unix.PidfdSendSignal(fd, signal, nil, 0) })
}

// Kill ends the process and waits for that. A repeat is safe.
func (p *Process) Kill() {
	_ = p.Signal(unix.SIGKILL) // fails only if it has ended
	<-p.done
}

// Detach frees a Process and leaves the process running. Done is closed all the same.
func (p *Process) Detach() { p.pidfd.Close() }

// IsStopped reports whether a signal or a debugger has stopped the process, so that it can answer nothing.
func (p *Process) IsStopped() bool {
	status, _ := os.ReadFile(p.Path("status"))
	return strings.Contains(strings.ToLower(string(status)), "\nstate:\tt")
}

// File returns a copy of one of the process's descriptors.
func (p *Process) File(number int, name string) (file *os.File, err error) {
	err = p.withPidfd(func(pidfd int) error {
		fd, err := unix.PidfdGetfd(pidfd, number, 0)
		if err != nil {
			return fmt.Errorf("getting the guest's %s: %w", name, err)
		}
		file = os.NewFile(uintptr(fd), name)
		return nil
	})
	return file, err
}

// Path names a file of the process in /proc. What is read there belongs to this process only if it has not ended since.
func (p *Process) Path(name string) string { return fmt.Sprintf("/proc/%d/%s", p.pid, name) }

// AnonymousBytes returns the memory that it holds and no file backs. It is zero once it has ended.
func (p *Process) AnonymousBytes() (bytes int64) {
	status, _ := os.ReadFile(p.Path("status"))
	_, anonymous, _ := strings.Cut(string(status), "\nRssAnon:")
	if _, err := fmt.Sscan(anonymous, &bytes); err != nil || p.HasEnded() {
		return 0
	}
	return bytes << 10
}

// HasEnded reports whether Done is closed.
func (p *Process) HasEnded() bool { return bounded.IsClosed(p.done) }

func (p *Process) withPidfd(use func(fd int) error) error {
	raw, err := p.pidfd.SyscallConn()
	if err != nil {
		return ErrGone
	}
	if raw.Control(func(fd uintptr) { err = use(int(fd)) }) != nil {
		return ErrGone
	}
	return err
}
