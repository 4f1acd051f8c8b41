//go:build linux

package agent

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// crashSignals are those on which Go's runtime ends the program. Package signal cannot
// stop that, since the runtime takes one that was sent with sigqueue for a real fault.
var crashSignals = []unix.Signal{unix.SIGILL, unix.SIGTRAP, unix.SIGABRT, unix.SIGBUS, unix.SIGFPE, unix.SIGSEGV, unix.SIGSTKFLT, unix.SIGSYS}

// protectSelf keeps the guest's processes, root's too, from ending the init or reaching into it.
func protectSelf() error {
	// The kernel drops a signal that is sent to PID 1 and has no handler. Children would inherit SIG_IGN.
	for _, s := range crashSignals {
		var defaultAction [4]uint64
		if _, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(s), uintptr(unsafe.Pointer(&defaultAction)), 0, 8, 0, 0); errno != 0 {
			return fmt.Errorf("removing the handler of %s: %w", unix.SignalName(s), errno)
		}
	}
	// With prlimit, root could leave us no CPU time or memory. It may not if our group ids differ from each other.
	_ = syscall.Setresgid(-1, -1, 1) // it fails only in a user namespace that has one group
	// This guards our memory and our descriptors. It is last, since a change of ids may reset it.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("hiding from the app: %w", err)
	}
	return nil
}

// reserveThreads is for an init that shares its limit on threads with the guest's processes.
// Go's runtime crashes if it cannot make one, but it keeps those that it has made.
func reserveThreads() {
	const count = 32
	var locked sync.WaitGroup
	locked.Add(count)
	for range count {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		}()
	}
	locked.Wait()
}

// preferForOOMKill has Linux kill a process and its children before the init, however small they are.
func preferForOOMKill(pid int) {
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid), []byte("500"), 0) // it may have ended
}
