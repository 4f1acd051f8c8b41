//go:build linux

package agents

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/fixture"
)

// agent is the SDK's client, which fails on any output that is not the protocol.
type agent struct {
	*sdk.ClientSession
	t      *testing.T
	cmd    *exec.Cmd
	stderr *fixture.Output
}

// arguments are a tool's, whose shapes are what is under test.
type arguments = map[string]any

type reply struct {
	ExitCode                                      int  `json:"exit_code"`
	TimedOut                                      bool `json:"timed_out"`
	Stdout, Stderr, Content, Encoding, Note, Name string
	Entries                                       []struct{ Name, Type, Mode string }
}

// agent starts the server from another directory, as clients do.
func (p *project) agent(t *testing.T, args ...string) agent {
	a := agent{t: t, stderr: &fixture.Output{}}
	a.cmd = p.Command(p.ctx, append([]string{"mcp", "--config", filepath.Join(p.Dir, "serverless.yml"), "--sandbox", "app"}, args...)...)
	a.cmd.Dir, a.cmd.Stderr = "/", a.stderr
	transport := &sdk.CommandTransport{Command: a.cmd, TerminateDuration: time.Minute}
	a.ClientSession = testkit.Must(sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(p.ctx, transport, nil))(t)
	t.Cleanup(func() {
		if a.Close(); t.Failed() {
			t.Log(a.stderr.String())
		}
	})
	return a
}

func (a agent) try(tool string, given arguments) (text string, failed bool) {
	a.t.Helper()
	result := testkit.Must(a.CallTool(a.t.Context(), &sdk.CallToolParams{Name: tool, Arguments: given}))(a.t)
	return result.Content[0].(*sdk.TextContent).Text, result.IsError
}

func (a agent) call(tool string, given arguments) (r reply) {
	a.t.Helper()
	text, failed := a.try(tool, given)
	if failed {
		a.t.Fatalf("%s: %s", tool, text)
	}
	testkit.Check(a.t, json.Unmarshal([]byte(text), &r))
	return r
}

func (a agent) fails(tool string, given arguments, want string) {
	a.t.Helper()
	text, failed := a.try(tool, given)
	equal(a.t, tool+"'s failure", failed, true)
	testkit.Contains(a.t, text, want)
}

func tool(args ...string) arguments { return arguments{"args": append([]string{"/tool"}, args...)} }

func (s server) awaitNoneLiving(t *testing.T) {
	t.Helper()
	testkit.Eventually(t, "every MicroVM has ended", func() bool { return len(s.living(t)) == 0 })
}

func (s server) testMCPTools(t *testing.T) {
	s.awaitNoneLiving(t)
	a := s.agent(t)
	var names []string
	for _, listed := range testkit.Must(a.ListTools(s.ctx, nil))(t).Tools {
		names = append(names, listed.Name)
	}
	equal(t, "the tools", strings.Join(slices.Sorted(slices.Values(names)), " "), "checkpoint exec list_files preview_url read_file reset rollback view_image write_file")
	equal(t, "the number launched before a call", len(s.living(t)), 0)

	a.call("write_file", arguments{"path": "/work/note", "content": "one", "mode": "600"})
	ran := a.call("exec", arguments{"args": []string{"/tool", "report"}, "stdin": "fed", "workdir": "/work", "env": arguments{"COLOUR": "red"}})
	if ran.ExitCode != 3 || ran.Stdout != "/work red\n" || ran.Stderr != "fed" {
		t.Errorf("got %+v", ran)
	}
	a.fails("exec", arguments{"command": "ls"}, "as args")
	a.call("exec", tool("link"))
	equal(t, "a command line's output", a.call("exec", arguments{"command": "a | b"}).Stdout, "the shell got: a | b\n")
	flood := a.call("exec", tool("flood", "1000000")).Stdout
	testkit.Contains(t, flood, "startx", "975424 of 1000000 bytes cut", "xend")
	equal(t, "whether it is short", len(flood) < 30000, true)
	equal(t, "whether it timed out", a.call("exec", arguments{"args": []string{"/tool", "mirror", "/a", "/b"}, "timeout_seconds": 1}).TimedOut, true)
	a.fails("exec", arguments{}, "either")
	a.fails("exec", arguments{"args": []string{"nonesuch"}}, "nonesuch")

	binary := base64.StdEncoding.EncodeToString([]byte{0, 0xff, 0xfe, '\n'})
	a.call("write_file", arguments{"path": "/work/binary", "content": binary, "encoding": "base64"})
	got := a.call("read_file", arguments{"path": "/work/binary"})
	equal(t, "the binary file", got.Encoding+" "+got.Content, "base64 "+binary)
	a.call("write_file", arguments{"path": "/work/long", "content": strings.Repeat("€", 400000)})
	got = a.call("read_file", arguments{"path": "/work/long", "limit": 10})
	equal(t, "its start", got.Content, "€€€")
	testkit.Contains(t, got.Note, "1199991 of 1200000 bytes", "offset 9")
	got = a.call("read_file", arguments{"path": "/work/long", "offset": 1199997})
	equal(t, "its end", got.Content+got.Note, "€")
	a.fails("read_file", arguments{"path": "/work/nonesuch"}, "/work/nonesuch")
	listed := a.call("list_files", arguments{"path": "/work"}).Entries
	if len(listed) != 3 || listed[2].Name != "note" || listed[2].Type != "file" || listed[2].Mode != "600" {
		t.Errorf("listed %+v", listed)
	}

	note := func() string { return a.call("read_file", arguments{"path": "/work/note"}).Content }
	s.suspend(t, testkit.Must(s.client.Find(s.ctx, s.living(t)[0]))(t)) // as when it is idle
	equal(t, "the note after a suspend", note(), "one")
	a.fails("rollback", arguments{}, "no checkpoint yet")
	first := a.call("checkpoint", arguments{}).Name
	a.call("write_file", arguments{"path": "/work/note", "content": "two"})
	a.call("checkpoint", arguments{"name": "later"})
	a.call("rollback", arguments{"name": first})
	equal(t, "the note at the first checkpoint", note(), "one")
	a.fails("rollback", arguments{"name": "nonesuch"}, "later")

	for _, id := range s.living(t) {
		if vm := testkit.Must(s.client.Find(s.ctx, id))(t); testkit.Must(vm.State(s.ctx))(t) == client.Running {
			s.terminate(t, vm)
		}
	}
	a.fails("exec", tool("echo"), "Roll back")
	a.call("rollback", arguments{})
	equal(t, "the note at the latest checkpoint", note(), "two")
	a.call("reset", arguments{})
	a.fails("read_file", arguments{"path": "/work/note"}, "/work/note")

	testkit.Check(t, a.Close())
	s.awaitNoneLiving(t)
}

func (s server) testMCPEndings(t *testing.T) {
	a := s.agent(t)
	a.call("checkpoint", arguments{})
	go func() {
		_, _ = a.CallTool(s.ctx, &sdk.CallToolParams{Name: "exec", Arguments: tool("mirror", "/a", "/b")})
	}()
	testkit.Eventually(t, "the command runs", func() bool { _, failed := a.try("read_file", arguments{"path": "/b"}); return !failed })
	testkit.Check(t, a.cmd.Process.Signal(syscall.SIGTERM))
	s.awaitNoneLiving(t)

	a = s.agent(t, "--max-duration", "5s")
	a.try("checkpoint", arguments{}) // a busy machine may outlast the MicroVM
	testkit.Check(t, a.cmd.Process.Kill())
	s.awaitNoneLiving(t)
}

// processes counts the guests and engines that have the project's directory in their command lines.
func (p *project) processes() (n int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if line, _ := os.ReadFile(path); bytes.Contains(line, []byte(filepath.Dir(p.Home)+"/")) {
			n++
		}
	}
	return n
}

func TestMCPWithItsOwnEngine(t *testing.T) {
	p := newProject(t, config)
	plain := p.agent(t)
	plain.fails("exec", tool("echo"), "--local")
	testkit.Check(t, plain.Close())

	dockerfile := filepath.Join(p.Dir, "app", "Dockerfile")
	sound := testkit.Must(os.ReadFile(dockerfile))(t)
	testkit.Check(t, os.WriteFile(dockerfile, []byte("FROM scratch\nCOPY nonesuch /\nCMD [\"/app\"]\n"), 0o644))
	a := p.agent(t, "--local") // so the handshake needs no build
	a.fails("exec", tool("echo"), "nonesuch")
	testkit.Check(t, os.WriteFile(dockerfile, sound, 0o644))
	equal(t, "the output", a.call("exec", tool("echo", "hi")).Stdout, "hi\n")
	equal(t, "whether the server, its engine and a guest are seen", p.processes() >= 3, true)
	testkit.Check(t, a.Close())
	equal(t, "the number of processes left", p.processes(), 0)

	a = p.agent(t, "--local")
	a.call("checkpoint", arguments{})
	testkit.Check(t, a.cmd.Process.Kill())
	testkit.Eventually(t, "nothing is left of a server that was killed", func() bool { return p.processes() == 0 })
}
