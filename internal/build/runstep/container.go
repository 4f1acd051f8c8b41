//go:build linux

package runstep

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/runtime/gvisor/runsc"
	"github.com/sandpit/sandpit/internal/runtime/host/userns"
)

// ErrKilled is matched by the failure of a step whose sentry was killed, as when the build runs out of memory.
var ErrKilled = errors.New("it was killed")

// A container is runsc's container for one step. It runs the bundle in dir.
type container struct {
	runsc, id, dir string
	// online is false for a container that has only a loopback.
	online bool
	// pids are the sentry and its file server, once created. They are our children, so the numbers are not reused until we reap them.
	pids []int
}

func (s *container) command(ctx context.Context, args ...string) *exec.Cmd {
	network := "--network=none"
	if s.online {
		network = "--network=sandbox"
	}
	// The root is the bundle, by a name short enough for a socket's address.
	// Given a longer one, runsc would put its control socket in /run or /tmp.
	flags := []string{"--root=/proc/self/cwd", network, "--overlay2=none", "--ignore-cgroups", "--allow-suid",
		"--gofer-network-namespace=new"} // by default, runsc leaves one mounted for later containers
	cmd := exec.CommandContext(ctx, s.runsc, append(flags, args...)...)
	cmd.Dir = s.dir
	cmd.Env = []string{} // runsc must not see the user's environment
	return cmd
}

func (s *container) control() runsc.Control {
	return runsc.Control{Socket: filepath.Join(s.dir, "runsc-"+s.id+".sock")}
}

func (s *container) create(ctx context.Context, output *os.File) error {
	cmd := s.command(ctx, "create", "--bundle", s.dir, s.id)
	cmd.Stdout, cmd.Stderr = output, output
	if err := cmd.Run(); err != nil {
		return userns.ExplainNamespaceFailure(fmt.Errorf("starting gVisor: %w", err))
	}

	// The format is that of Container in gVisor's runsc/container.
	var state struct {
		GoferPID int `json:"goferPid"`
		Sandbox  struct {
			PID int `json:"pid"`
		} `json:"sandbox"`
	}
	content, err := os.ReadFile(filepath.Join(s.dir, s.id+"_sandbox:"+s.id+".state"))
	if err == nil {
		err = json.Unmarshal(content, &state)
	}
	if err != nil {
		return fmt.Errorf("reading gVisor's state: %w", err)
	}
	if state.Sandbox.PID <= 1 || state.GoferPID <= 1 {
		return fmt.Errorf("%s is not the gVisor that this sandpit was built with", s.runsc)
	}
	s.pids = []int{state.Sandbox.PID, state.GoferPID}
	// When the build's memory runs out, the host's kernel then kills the step and not the builder.
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", state.Sandbox.PID), []byte("1000"), 0)
	return nil
}

func (s *container) start(ctx context.Context) error {
	if s.online {
		return s.control().Start(ctx, s.id)
	}
	// Unlike the bare call, the command also sets up a loopback.
	if output, err := s.command(ctx, "start", s.id).CombinedOutput(); err != nil {
		return fmt.Errorf("%s (%w)", bytes.TrimSpace(output), err)
	}
	return nil
}

// wait returns the step's exit code, with which the sentry exits. gVisor's Wait call could come too late for a quick step.
func (s *container) wait(ctx context.Context) (code int, err error) {
	sentry, err := os.FindProcess(s.pids[0])
	if err != nil {
		return 0, err
	}
	defer context.AfterFunc(ctx, func() { _ = sentry.Kill() })() // it may have ended already
	state, err := sentry.Wait()
	if err != nil {
		return 0, fmt.Errorf("waiting for gVisor: %w", err)
	}
	s.pids = s.pids[1:]
	if !state.Exited() {
		return 0, cmp.Or(context.Cause(ctx), ErrKilled)
	}
	return state.ExitCode(), nil
}

// destroy does what `runsc delete` does, without its polling.
func (s *container) destroy() {
	for _, pid := range s.pids {
		if process, err := os.FindProcess(pid); err == nil {
			_ = process.Kill() // it may have ended already
			_, _ = process.Wait()
		}
	}
}
