//go:build linux

package runstep

import (
	"context"
	"errors"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/testkit"
)

// standIn returns a container whose sentry is a shell script.
func standIn(t *testing.T, script string) *container {
	sentry := exec.CommandContext(t.Context(), "sh", "-c", script)
	testkit.Check(t, sentry.Start())
	ctr := &container{pids: []int{sentry.Process.Pid}}
	t.Cleanup(ctr.destroy)
	return ctr
}

func TestAStepThatEndedBeforeTheWaitHasItsExitCode(t *testing.T) {
	ctr := standIn(t, "exit 3")
	testkit.Check(t, unix.Waitid(unix.P_PID, ctr.pids[0], new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil))
	if code, err := ctr.wait(t.Context()); code != 3 || err != nil {
		t.Errorf("got the code %d and the error %v", code, err)
	}
}

func TestAKilledStepSaysWhy(t *testing.T) {
	if _, err := standIn(t, "kill -KILL $$").wait(t.Context()); !errors.Is(err, ErrKilled) {
		t.Errorf("killed by another: %v", err)
	}
	ctx, stop := context.WithCancelCause(t.Context())
	stop(ErrDisk)
	if _, err := standIn(t, "exec sleep 60").wait(ctx); !errors.Is(err, ErrDisk) {
		t.Errorf("stopped by us: %v", err)
	}
}
