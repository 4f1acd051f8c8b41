// Package harness runs the built sandpit as a user would. The demo, the
// benchmark and the end-to-end tests share it.
package harness

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/testkit/fixture"
	"github.com/sandpit/sandpit/internal/util/console"
)

// Project is a service directory with a state directory of its own.
type Project struct {
	// Programs holds sandpit and its helpers.
	Programs  string
	Dir, Home string
	// Env is added to the environment of each command.
	Env []string
}

// Redirect may change each command that [Project.Command] prepares. Package fleet sets it, before any test runs.
var Redirect = func(Project, *exec.Cmd) {}

// Command prepares a run of sandpit that cannot reach AWS or use the caller's AWS settings.
func (p Project) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(p.Programs, "sandpit"), args...)
	cmd.Dir = p.Dir
	cmd.Env = append([]string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + filepath.Dir(p.Home), "SANDPIT_HOME=" + p.Home,
		"AWS_EC2_METADATA_DISABLED=true", "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test",
		"AWS_ENDPOINT_URL=http://127.0.0.1:1",
	}, p.Env...)
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 30 * time.Second
	Redirect(p, cmd)
	return cmd
}

// Process is a running command whose output is being gathered.
type Process struct {
	Cmd            *exec.Cmd
	Stdout, Stderr fixture.Output
	exited         chan struct{}
	err            error
}

func Start(cmd *exec.Cmd) (*Process, error) {
	p := &Process{Cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.Stdout, &p.Stderr
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		p.err = cmd.Wait()
		close(p.exited)
	}()
	return p, nil
}

// Wait returns how the process ended. A repeat is safe.
func (p *Process) Wait() error {
	<-p.exited
	return p.err
}

// Exited is closed once the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Interrupt presses Ctrl-C and waits.
func (p *Process) Interrupt() error {
	_ = p.Cmd.Process.Signal(os.Interrupt) // it may have ended
	return p.Wait()
}

// Await waits until stderr holds text at least n times.
func (p *Process) Await(ctx context.Context, text string, n int) error {
	for ended := false; strings.Count(p.Stderr.String(), text) < n; {
		if ended {
			return fmt.Errorf("sandpit did not print %q, but:\n%s", text, p.Stderr.String())
		}
		select {
		case <-time.After(5 * time.Millisecond):
		case <-p.exited:
			ended = true
		case <-ctx.Done():
			ended = true
		}
	}
	return nil
}

var endpointLine = regexp.MustCompile(`(?m)^Endpoint +(\S+)`)

// AwaitReady waits for a `sandpit dev`, and returns the URL of its API.
func (p *Process) AwaitReady(ctx context.Context) (string, error) {
	if err := p.Await(ctx, console.ReadyLine+"\n", 1); err != nil {
		return "", err
	}
	match := endpointLine.FindStringSubmatch(p.Stderr.String())
	if match == nil {
		return "", fmt.Errorf("sandpit printed no endpoint:\n%s", p.Stderr.String())
	}
	return match[1], nil
}
