package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/sandpit/sandpit/internal/runtime/host/cgroup"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

// supervisedVariable marks the process that a supervisor has started.
const supervisedVariable = "SANDPIT_SUPERVISED"

// Supervise runs this command again, and restarts it whenever it dies, until ctx ends. It reports false in that process.
//
// A container ends with its first process, and takes every guest with it. With this as that process, guests outlive a
// crash of the worker, and still end with the pod. It also reaps those that a crash has orphaned.
func Supervise(ctx context.Context, log io.Writer) (supervised bool, _ error) {
	if os.Getenv(supervisedVariable) != "" {
		return false, nil
	}
	_, _ = cgroup.Open() // under cgroup v2 only a process that is alone can divide its group; the worker reports a failure
	for isFirst := true; ; isFirst = false {
		status, err := runOnce(ctx)
		switch {
		case err != nil:
			return true, err
		case ctx.Err() != nil && status.ExitStatus() == 0:
			return true, nil
		case ctx.Err() != nil, isFirst && status.ExitStatus() == 1: // which is a refusal to start, and no crash
			return true, errors.New("the worker has failed")
		}
		fmt.Fprintln(log, "the worker has died, and is started again")
		if !isFirst {
			time.Sleep(time.Second)
		}
	}
}

func runOnce(ctx context.Context) (status syscall.WaitStatus, err error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	child, err := os.StartProcess(self, os.Args, &os.ProcAttr{
		Env: append(os.Environ(), supervisedVariable+"=1"), Files: []*os.File{nil, os.Stdout, os.Stderr},
		Sys: &syscall.SysProcAttr{Setpgid: true}, // or Ctrl-C would reach it twice
	})
	if err != nil {
		return 0, err
	}
	defer func() { _ = child.Release() }()
	defer bounded.AfterFunc(ctx, func() { _ = child.Signal(syscall.SIGTERM) })() // it may have just died
	for {
		switch pid, err := syscall.Wait4(-1, &status, 0, nil); {
		case pid == child.Pid:
			return status, nil
		case err != nil && !errors.Is(err, syscall.EINTR):
			return 0, err
		}
	}
}
