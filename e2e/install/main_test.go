//go:build linux

// Package install runs sandpit as each way of installing it leaves it, and the commands that look after an installation.
package install

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

const (
	checkout = "../.."
	// timeout guards against a hang, and measures nothing.
	timeout = 10 * time.Minute
	config  = "sandboxes:\n  one: {artifact: ./app}\n  two: {artifact: ./app}\n"
)

func TestMain(m *testing.M) {
	build.Init()
	os.Exit(testkit.Isolate(m))
}

// project is a service outside the checkout, whose image has a RUN step.
type project struct {
	harness.Project
	t   *testing.T
	ctx context.Context
}

func newProject(t *testing.T, programs string) *project {
	t.Helper()
	testkit.NeedGuests(t)
	root := t.TempDir()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	p := &project{t: t, ctx: ctx, Project: harness.Project{
		Programs: programs,
		Dir:      filepath.Join(root, "shop"),
		Home:     filepath.Join(root, "state"),
		// No sandpit from PATH, and no Docker engine.
		Env: []string{"PATH=" + filepath.Join(root, "none"), "DOCKER_HOST=unix://" + filepath.Join(root, "none")},
	}}
	t.Cleanup(func() {
		cancel()
		testkit.Check(t, p.Remove())
	})
	testkit.WriteTree(t, p.Dir, map[string]string{
		"serverless.yml": config,
		"app/Dockerfile": "FROM scratch\nCOPY app /app\nRUN [\"/app\", \"trial\", \"step\"]\nCMD [\"/app\", \"trial\", \"serve\"]\n",
	})
	copyProgram(t, filepath.Join(testkit.Programs(t), "sandpit-guest"), filepath.Join(p.Dir, "app", "app"))
	return p
}

func copyProgram(t *testing.T, from, to string) {
	t.Helper()
	run(t, exec.Command("install", "-m", "755", from, to))
}

// sandpit runs a command, which must exit with the given code.
func (p *project) sandpit(code int, args ...string) (stdout, stderr string) {
	p.t.Helper()
	process, err := harness.Start(p.Command(p.ctx, args...))
	testkit.Check(p.t, err)
	if err := process.Wait(); process.Cmd.ProcessState.ExitCode() != code {
		p.t.Fatalf("sandpit %s ended with %v, want exit code %d:\n%s%s", args, err, code, &process.Stdout, &process.Stderr)
	}
	return process.Stdout.String(), process.Stderr.String()
}

// invoke does the main job: it builds, snapshots, launches and gets a reply.
func (p *project) invoke(sandbox string) (stderr string) {
	p.t.Helper()
	reply, stderr := p.sandpit(0, "invoke", "--local", "--sandbox", sandbox)
	testkit.Contains(p.t, reply, "Linux ")
	return stderr
}

// run returns the output of a command that must succeed.
func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return string(output)
}

func need(t *testing.T, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			testkit.Skip(t, "it needs "+program+" on PATH")
		}
	}
}

func lacks(t *testing.T, text, part string) {
	t.Helper()
	if strings.Contains(text, part) {
		t.Errorf("found %q in:\n%s", part, text)
	}
}
