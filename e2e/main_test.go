//go:build linux

// Package e2e drives the built programs as users do, with the official AWS SDK.
package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/fixture"
	"github.com/sandpit/sandpit/internal/testkit/fleet"
	"github.com/sandpit/sandpit/internal/testkit/harness"
	"github.com/sandpit/sandpit/internal/testkit/probe"
	"github.com/sandpit/sandpit/internal/testkit/testrun"
)

// timeout guards against a hang, and measures nothing.
const timeout = 3 * time.Minute

// shared holds what is built once for all tests. Every user can read it.
var shared string

func TestMain(m *testing.M) {
	build.Init()
	fleet.StandIn(onAFleet)
	var err error
	if shared, err = os.MkdirTemp("", "sandpit-e2e-"); err == nil {
		err = os.Chmod(shared, 0o755)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := testkit.Isolate(m)
	os.RemoveAll(shared)
	os.Exit(code)
}

var probeProgram = sync.OnceValues(func() ([]byte, error) {
	path := filepath.Join(shared, "probe")
	if err := fixture.BuildStatic(probe.Package, path); err != nil {
		return nil, err
	}
	return os.ReadFile(path)
})

// project is a service whose ./app is the probe.
type project struct {
	harness.Project
	t   *testing.T
	ctx context.Context
	// attr is nil, or says whom sandpit runs as.
	attr *syscall.SysProcAttr
}

// newProject fails the test, at its end, if sandpit has left anything behind.
func newProject(t *testing.T, config string) *project {
	t.Helper()
	testkit.NeedGuests(t)
	root, err := os.MkdirTemp(shared, "")
	testkit.Check(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	p := &project{t: t, ctx: ctx, Project: harness.Project{
		Programs: testkit.Programs(t),
		Dir:      filepath.Join(root, "shop"),
		Home:     filepath.Join(root, "state"),
	}}
	t.Cleanup(func() {
		cancel()
		if left := p.leftovers(); len(left) > 0 {
			t.Errorf("left behind:\n%s", strings.Join(left, "\n"))
		}
		testkit.Check(t, p.Remove())
	})

	p.write("serverless.yml", config)
	p.write("app/Dockerfile", harness.ScratchDockerfile)
	program, err := probeProgram()
	testkit.Check(t, errors.Join(err, os.WriteFile(filepath.Join(p.Dir, "app", "app"), program, 0o755)))
	return p
}

// sandboxWith returns the configuration of one sandbox, named app, with further settings.
func sandboxWith(settings ...string) string {
	return "sandboxes:\n  app:\n    " + strings.Join(append([]string{"artifact: ./app"}, settings...), "\n    ") + "\n"
}

func (p *project) write(name, content string) {
	p.t.Helper()
	testkit.WriteTree(p.t, p.Dir, map[string]string{name: content})
}

func (p *project) command(args ...string) *exec.Cmd {
	cmd := p.Command(p.ctx, args...)
	cmd.SysProcAttr = p.attr
	return cmd
}

// start starts sandpit, and stops it when the test ends.
func (p *project) start(args ...string) *harness.Process {
	p.t.Helper()
	return testrun.Start(p.t, p.command(args...))
}

// succeed runs sandpit and returns its stdout.
func (p *project) succeed(args ...string) string {
	p.t.Helper()
	process := p.start(args...)
	testkit.Check(p.t, process.Wait())
	return process.Stdout.String()
}

// fail runs sandpit, which must exit with 1, and returns its stderr.
func (p *project) fail(args ...string) string {
	p.t.Helper()
	process := p.start(args...)
	if err := process.Wait(); process.Cmd.ProcessState.ExitCode() != 1 {
		p.t.Fatalf("sandpit %s ended with %v, want exit code 1", args, err)
	}
	return process.Stderr.String()
}

// guests lists the running sandbox processes of this project.
func (p *project) guests() []string {
	var found []string
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if text, _ := os.ReadFile(path); strings.Contains(string(text), p.Home) {
			found = append(found, filepath.Dir(path))
		}
	}
	return found
}

// leftovers lists this project's processes, mounts and sessions. A namespace lasts only as long as those.
func (p *project) leftovers() []string {
	left, _ := filepath.Glob(filepath.Join(p.Home, "sessions", "*"))
	mounts, _ := os.ReadFile("/proc/self/mountinfo")
	for line := range strings.Lines(string(mounts)) {
		if strings.Contains(line, p.Home) {
			left = append(left, line)
		}
	}
	return append(left, p.guests()...)
}
