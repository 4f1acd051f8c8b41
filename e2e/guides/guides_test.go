//go:build linux

// Package guides follows the manual's guides as a reader would, with the built
// programs. docs/reference/testing.md says how a guide's Markdown is read.
package guides

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/bases"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

// timeout guards against a hang, and measures nothing.
const timeout = 5 * time.Minute

func TestMain(m *testing.M) { os.Exit(testkit.Isolate(m)) }

// TestGuides takes the guides in turn, since each uses the default port.
func TestGuides(t *testing.T) {
	testkit.NeedGuests(t)
	mirror := bases.NewRegistry(t)
	mirror.Add("library/python:3.13-slim", []string{"PATH=/usr/local/bin:/usr/bin"}, bases.Debian.Layer(t))
	mirror.Add("docker/library/node:24-bookworm-slim", []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin"}, bases.Interpreter.Layer(t))
	// The guides share a home directory, so that the base is pulled only once.
	env := []string{
		"PATH=" + testkit.Programs(t) + ":" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "SANDPIT_REGISTRY_MIRROR=" + mirror.Address,
		"AWS_EC2_METADATA_DISABLED=true", "AWS_ENDPOINT_URL=http://127.0.0.1:1",
	}
	pages := testkit.Must(filepath.Glob("../../docs/guides/*.md"))(t)
	for _, page := range append([]string{"../../README.md", "../../docs/start/first-sandbox.md"}, pages...) {
		name := strings.TrimSuffix(filepath.Base(page), ".md")
		t.Run(name, func(t *testing.T) {
			steps := testkit.Must(parse(string(testkit.Must(os.ReadFile(page))(t))))(t)
			r := newReader(t, slices.Concat(env, standIns(t, name)))
			for _, step := range steps {
				r.follow(step)
			}
		})
	}
}

// reader has one shell for a whole guide, and a second terminal for a server.
type reader struct {
	t   *testing.T
	ctx context.Context
	env []string
	// dir is the shell's working directory, and scratch holds each block and its output.
	dir, scratch string
	keyboard     io.Writer
	prompts      *bufio.Scanner
	server       *harness.Process
}

func newReader(t *testing.T, env []string) *reader {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	t.Cleanup(cancel)
	r := &reader{t: t, ctx: ctx, env: env, dir: t.TempDir(), scratch: t.TempDir()}
	shell := r.bash("-euo", "pipefail")
	keyboard := testkit.Must(shell.StdinPipe())(t)
	r.keyboard, r.prompts = keyboard, bufio.NewScanner(testkit.Must(shell.StdoutPipe())(t))
	testkit.Check(t, shell.Start())
	t.Cleanup(func() {
		keyboard.Close()
		_ = shell.Wait() // a block that failed has been reported
		r.stopServer()
	})
	return r
}

func (r *reader) bash(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(r.ctx, "bash", args...)
	cmd.Dir, cmd.Env = r.dir, r.env
	return cmd
}

func (r *reader) follow(s step) {
	switch s.action {
	case writeFile:
		testkit.WriteTree(r.t, r.dir, map[string]string{s.path: s.text})
	case runCommands:
		r.run(s)
	case startServer:
		r.startServer(s)
	case awaitServer:
		r.awaitServer(s)
	case stopServer:
		r.stopServer()
	case pasteExports:
		s.text = strings.Join(exportLine.FindAllString(r.server.Stderr.String(), -1), "")
		r.run(s)
	}
}

var exportLine = regexp.MustCompile(`(?m)^ *export .*\n`)

// run has the shell source a block, so that its variables and its directory last.
func (r *reader) run(s step) {
	testkit.WriteTree(r.t, r.scratch, map[string]string{"block": s.text})
	fmt.Fprintf(r.keyboard, ". '%[1]s/block' </dev/null >'%[1]s/output' 2>&1\npwd\n", r.scratch)
	succeeded := r.prompts.Scan()
	output := string(testkit.Must(os.ReadFile(filepath.Join(r.scratch, "output")))(r.t))
	r.t.Logf("line %d:\n%s---\n%s", s.line, s.text, output)
	if !succeeded {
		r.t.Fatalf("line %d: a command failed", s.line)
	}
	r.dir = r.prompts.Text()
	if s.output != "" && !matches(s.output, output) {
		r.t.Errorf("line %d: the guide shows other output:\n%s", s.line, s.output)
	}
}

// startServer gives the command none of the shell's variables, as in a new terminal.
func (r *reader) startServer(s step) {
	if r.server != nil {
		r.t.Fatalf("line %d: the guide has not stopped its last server", s.line)
	}
	r.server = testkit.Must(harness.Start(r.bash("-c", "exec env "+s.text)))(r.t)
	r.awaitServer(s)
}

func (r *reader) awaitServer(s step) {
	testkit.Eventually(r.t, fmt.Sprintf("the server at line %d prints what the guide shows", s.line), func() bool {
		return matches(s.output+ellipsis+"\n", r.server.Stderr.String())
	})
}

func (r *reader) stopServer() {
	if r.server == nil {
		return
	}
	if err := r.server.Interrupt(); err != nil {
		r.t.Errorf("after Ctrl-C: %v", err)
	}
	r.t.Logf("%s\n---\n%s", r.server.Cmd, &r.server.Stderr)
	r.server = nil
}
