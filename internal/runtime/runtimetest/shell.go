//go:build linux

package runtimetest

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/testkit"
)

func (s Subject) testShell(t *testing.T, rt runtime.Runtime, withoutShell runtime.Spec) {
	if _, err := Start(t, rt, withoutShell).Shell(t.Context(), guest.Shell{}); err == nil || !strings.Contains(err.Error(), "/bin/sh") {
		t.Errorf("in an image with no shell: %v", err)
	}

	spec := ProbeSpec(t, s.Disk, map[string][]byte{"sh": testkit.Busybox(t)})
	spec.App.User, spec.App.Env = "worker", []string{"MOOD=calm"}
	g := Start(t, rt, spec)
	terminal, err := g.Shell(t.Context(), guest.Shell{})
	testkit.Check(t, err)
	defer terminal.Close()
	screen := testkit.Watch(t, terminal)
	press := func(keys string) {
		_, err := io.WriteString(terminal, keys)
		testkit.Check(t, err)
	}

	screen.Await("λ $ ")
	testkit.Check(t, terminal.Resize(120, 40))
	press("echo $(id -u) $TERM $MOOD $(stty size); echo shared > /tmp/note\n")
	screen.Await("0 xterm calm 40 120\r\n")
	press("sh -c 'echo $((6*7)); exec sleep 3600'\n")
	screen.Await("42\r\n")
	press("\x03")
	screen.Await("^C")
	press("sleep 3600 & echo $((8*9)); exit\n")
	<-screen.Ended
	screen.Await("72\r\n")
	if note := g.Must(http.MethodGet, "/file?path=/tmp/note", ""); note != "shared\n" {
		t.Errorf("the app reads the shell's file as %q", note)
	}

	terminal, err = g.Shell(t.Context(), guest.Shell{User: "worker", Env: []string{"MOOD=keen"}})
	testkit.Check(t, err)
	defer terminal.Close()
	screen = testkit.Watch(t, terminal)
	screen.Await("λ $ ")
	press("echo $(id -u) $HOME $MOOD > $(tty)\n")
	screen.Await("1234 /home/worker keen\r\n")
	if _, err := g.Shell(t.Context(), guest.Shell{User: "stranger"}); err == nil || !strings.Contains(err.Error(), "stranger") {
		t.Errorf("as an unknown user: %v", err)
	}
}
