//go:build linux

package runtimetest

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/tree"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/testkit"
)

// console is a connection for commands.
type console struct {
	runtime.Commands
	t *testing.T
}

func (r *Running) console(t *testing.T) console {
	t.Helper()
	commands, err := r.Commands(t.Context())
	testkit.Check(t, err)
	t.Cleanup(func() { commands.Close() })
	return console{commands, t}
}

func (c console) must(request guest.CommandRequest) guest.CommandReply {
	c.t.Helper()
	reply, err := c.Do(c.t.Context(), request)
	testkit.Check(c.t, err)
	return reply
}

func (c console) start(id, script string, command guest.Command) {
	c.t.Helper()
	command.Args = []string{"sh", "-c", script}
	c.must(guest.CommandRequest{Action: guest.Start, ID: id, Command: &command, Reader: "test"})
}

// finish returns all of a command's output.
func (c console) finish(id string) (stdout, stderr string, status guest.CommandStatus) {
	c.t.Helper()
	for !status.Ended || int64(len(stdout)+len(stderr)) < status.OutputBytes {
		offset := int64(len(stdout) + len(stderr))
		reply := c.must(guest.CommandRequest{Action: guest.Read, ID: id, Reader: "test", Offset: offset, Wait: true})
		status = reply.Status
		if reply.Offset != offset {
			c.t.Fatalf("the output from %d to %d was lost", offset, reply.Offset)
		}
		for _, chunk := range reply.Output {
			if chunk.Stderr {
				stderr += string(chunk.Data)
			} else {
				stdout += string(chunk.Data)
			}
		}
	}
	return stdout, stderr, status
}

func isMissing(err error, what guest.Missing) bool {
	failure, ok := errors.AsType[*guest.Failure](err)
	return ok && failure.Missing == what
}

func (s Subject) testCommands(t *testing.T, rt runtime.Runtime, _ runtime.Spec) {
	spec := ProbeSpec(t, s.Disk, map[string][]byte{"sh": testkit.Busybox(t)})
	spec.App.User, spec.App.Env = "worker", []string{"MOOD=calm"}
	g := Start(t, rt, spec)
	c := g.console(t)

	c.start("plain", "sleep 3600 & echo $(id -u) $MOOD $MORE $PWD; echo apart >&2; exit 7", guest.Command{Env: []string{"MORE=yes"}, Dir: "/data"})
	if stdout, stderr, status := c.finish("plain"); stdout != "1234 calm yes /data\n" || stderr != "apart\n" || status.ExitCode != 7 {
		t.Errorf("stdout %q, stderr %q, %+v", stdout, stderr, status)
	}
	c.start("terminal", "id -u; stty size", guest.Command{User: "root", Terminal: &guest.TerminalSize{Columns: 120, Rows: 40}})
	if stdout, _, _ := c.finish("terminal"); stdout != "0\r\n40 120\r\n" {
		t.Errorf("on a terminal: %q", stdout)
	}
	c.start("slow", "sleep 3600", guest.Command{Timeout: time.Millisecond})
	if _, _, status := c.finish("slow"); !status.TimedOut || status.ExitCode != 137 {
		t.Errorf("after its timeout: %+v", status)
	}
	if _, err := c.Do(t.Context(), guest.CommandRequest{Action: guest.Start, ID: "x", Command: &guest.Command{Args: []string{"nope"}}}); !isMissing(err, guest.MissingProgram) {
		t.Errorf("a missing program: %v", err)
	}

	// It prints more than is kept, and every request is made before the break and again after it.
	requests := func(c console) {
		c.start("lasting", "head -c 3000000 /dev/zero; cat", guest.Command{Stdin: true})
		c.must(guest.CommandRequest{Action: guest.Write, ID: "lasting", Token: "a", Input: []byte("once")})
	}
	requests(c)
	survivors := []*Running{g}
	if savable, ok := g.Guest.(runtime.Savable); ok {
		dir := t.TempDir()
		testkit.Check(t, savable.Snapshot(t.Context(), dir))
		testkit.Check(t, savable.Continue(t.Context()))
		survivors = append(survivors, restore(t, rt, spec, dir))
	} else {
		testkit.Check(t, g.Guest.(runtime.Pausable).Pause(t.Context()))
		testkit.Check(t, g.Guest.(runtime.Pausable).Unpause(t.Context()))
	}
	if _, err := c.Do(t.Context(), guest.CommandRequest{Action: guest.List}); !errors.Is(err, runtime.ErrCut) {
		t.Errorf("on the old connection: %v", err)
	}
	for _, survivor := range survivors {
		c := survivor.console(t)
		requests(c)
		go func() { // it waits for the output to be read
			_, _ = survivor.console(t).Do(t.Context(), guest.CommandRequest{Action: guest.Write, ID: "lasting", Token: "b", EndInput: true})
		}()
		if stdout, _, _ := c.finish("lasting"); stdout != strings.Repeat("\x00", 3000000)+"once" {
			t.Errorf("%d bytes, of which the last are %q", len(stdout), strings.TrimLeft(stdout, "\x00"))
		}
	}
}

func testFiles(t *testing.T, rt runtime.Runtime, spec runtime.Spec) {
	spec.App.User = "worker"
	g := Start(t, rt, spec)
	large := strings.Repeat("0123456789", 300_000)
	local := testkit.WriteTree(t, t.TempDir(), map[string]string{"sub/large": large})
	testkit.Check(t, g.SendFiles(t.Context(), guest.FileRequest{Transfer: guest.WriteTree, Path: "/new"}, tree.Walk(local, "top")))
	if got := g.Must(http.MethodGet, "/file?path=/new/top/sub/large", ""); got != large {
		t.Errorf("the app reads %d bytes", len(got))
	}
	g.Must(http.MethodPut, "/file?path=/new/top/sub/reply", "from the app") // so the tree is the app's user's

	got := map[string]string{}
	collect := func(entry tree.Entry, content io.Reader) error {
		data, err := io.ReadAll(content)
		got[entry.Name] = string(data)
		return err
	}
	testkit.Check(t, g.CallFiles(t.Context(), guest.FileRequest{Transfer: guest.ReadTree, Path: "/new/top/sub"}, collect))
	testkit.Check(t, g.CallFiles(t.Context(), guest.FileRequest{Transfer: guest.ReadFile, Path: "data/seed"}, collect))
	if len(got) != 4 || got["sub/large"] != large || got["sub/reply"] != "from the app" || got["seed"] != "from the image" {
		t.Errorf("read %.30q", got)
	}
	if err := g.CallFiles(t.Context(), guest.FileRequest{Transfer: guest.ReadTree, Path: "/nope"}, collect); !isMissing(err, guest.MissingPath) {
		t.Errorf("a missing path: %v", err)
	}
}
