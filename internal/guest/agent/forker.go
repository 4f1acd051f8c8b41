//go:build linux

package agent

import (
	"fmt"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// defaultCapabilities is the mask of Docker's default set, which AWS uses too.
const defaultCapabilities = 0xa80425fb

// A forker is a thread that has dropped the privileges that its children may not have. That cannot be undone, so it runs
// nothing else. It is reused, since making one takes about fifty system calls, which are slow under gVisor.
type forker chan<- func()

// privileges are what a forker's children may have.
type privileges struct{ allCapabilities, setuid bool }

func newForker(allowed privileges) (forker, error) {
	jobs, restricted := make(chan func()), make(chan error)
	go func() {
		runtime.LockOSThread()
		err := restrictThread(allowed)
		restricted <- err
		if err != nil {
			return
		}
		for job := range jobs {
			job()
		}
	}()
	return jobs, <-restricted
}

func (f forker) forkExec(p *program, attr *syscall.ProcAttr) (pid int, err error) {
	done := make(chan struct{})
	f <- func() {
		pid, err = syscall.ForkExec(p.path, p.Args, attr)
		close(done)
	}
	<-done
	return pid, err
}

func restrictThread(allowed privileges) error {
	for capability := 0; capability <= unix.CAP_LAST_CAP && !allowed.allCapabilities; capability++ {
		if uint64(defaultCapabilities)&(1<<capability) != 0 {
			continue
		}
		// EINVAL: the guest's kernel does not know the capability.
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, uintptr(capability), 0, 0, 0); err != nil && err != unix.EINVAL {
			return fmt.Errorf("dropping capability %d: %w", capability, err)
		}
	}
	if allowed.setuid {
		return nil
	}
	return unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
}
