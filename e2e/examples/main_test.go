//go:build linux

// Package examples runs the examples as `sandpit init` writes them.
package examples

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

// timeout guards against a hang, and measures nothing. Compiling the SDKs with a cold cache takes minutes.
const timeout = 12 * time.Minute

const webhookModule = "../../examples/self-hosted-webhook"

// home is one state directory for all tests, so that each base is unpacked once.
var home string

func TestMain(m *testing.M) {
	// This fetches the modules while there is still a network.
	list := exec.Command("go", "list", "-deps", "./...")
	list.Dir, list.Stderr = webhookModule, os.Stderr
	if err := list.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "fetching the webhook example's modules:", err)
		os.Exit(1)
	}
	dir, err := os.MkdirTemp("", "sandpit-examples-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	home = filepath.Join(dir, "state")
	code := testkit.Isolate(m)
	os.RemoveAll(dir)
	os.Exit(code)
}

type project struct {
	harness.Project
	t   *testing.T
	ctx context.Context
}

// newDirectory returns a project with no files yet.
func newDirectory(t *testing.T) *project {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	t.Cleanup(cancel)
	return &project{harness.Project{Programs: testkit.Programs(t), Dir: t.TempDir(), Home: home}, t, ctx}
}

// newProject runs `sandpit init EXAMPLE shop`, and enters that directory.
func newProject(t *testing.T, example string) *project {
	p := newDirectory(t)
	p.succeed("init", example, "shop")
	p.Dir = filepath.Join(p.Dir, "shop")
	return p
}

// watch starts a command, and stops it when the test ends.
func (p *project) watch(cmd *exec.Cmd) *harness.Process {
	p.t.Helper()
	process, err := harness.Start(cmd)
	testkit.Check(p.t, err)
	p.t.Cleanup(func() {
		_ = cmd.Cancel()   // it may have ended
		_ = process.Wait() // a test that cares how it ends has looked
		if p.t.Failed() && process.Stderr.String() != "" {
			p.t.Logf("%s:\n%s", cmd, process.Stderr.String())
		}
	})
	return process
}

func (p *project) start(args ...string) *harness.Process {
	p.t.Helper()
	return p.watch(p.Command(p.ctx, args...))
}

// succeed runs sandpit and returns its stdout.
func (p *project) succeed(args ...string) string {
	p.t.Helper()
	process := p.start(args...)
	testkit.Check(p.t, process.Wait())
	return strings.TrimSpace(process.Stdout.String())
}

// dev starts `sandpit dev`, and returns it with the URL of its API.
func (p *project) dev(args ...string) (*harness.Process, string) {
	p.t.Helper()
	process := p.start(append([]string{"dev", "--port", "0", "--spares", "1"}, args...)...)
	api, err := process.AwaitReady(p.ctx)
	testkit.Check(p.t, err)
	return process, api
}

// runGo runs the go command in dir with the flags of the worker's Dockerfile, and returns its stdout.
func runGo(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir, cmd.Stderr = dir, t.Output()
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0", "GOFLAGS=-buildvcs=false")
	output, err := cmd.Output()
	testkit.Check(t, err)
	return strings.TrimSpace(string(output))
}

func goEnv(t *testing.T, name string) string { return runGo(t, ".", "env", name) }
