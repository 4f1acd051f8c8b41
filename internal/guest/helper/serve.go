//go:build linux

package helper

import (
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/guest/agent"
)

func serve() error {
	// A command's `killall5` or `pkill` must not end every other command. Children would inherit SIG_IGN.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM)
	// The app is PID 1, and may not reap what commands leave behind.
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return err
	}
	unix.CloseOnExec(listenerFD)
	sessions := NewSessions(agent.Beside(findApp(os.DirFS("/proc"))))
	for {
		fd, _, err := unix.Accept4(listenerFD, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
		switch err {
		case nil:
			go sessions.Serve(os.NewFile(uintptr(fd), "shell"))
		case unix.EBADF, unix.EINVAL, unix.ENOTSOCK:
			return os.NewSyscallError("accept4", err)
		default: // out of descriptors, or the peer left: both are temporary
			time.Sleep(10 * time.Millisecond)
		}
	}
}
