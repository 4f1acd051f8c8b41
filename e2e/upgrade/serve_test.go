//go:build linux

package upgrade

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
	"github.com/sandpit/sandpit/internal/testkit/testrun"
)

func TestServeTakesOverFromTheLastRelease(t *testing.T) { forEachRuntime(t, upgradeServe) }

func upgradeServe(s *site, runtime string) {
	t := s.t
	s.old.Endpoint, s.today.Endpoint = endpoint, endpoint
	old, today := s.old, s.today
	serve := func(cli testrun.CLI, flags ...string) *harness.Process {
		server, _ := cli.Start(append([]string{"serve", "--runtime", runtime, "--listen", "127.0.0.1:" + port, "--no-auth", "--spares", "0",
			"--accept-emulation", "--accept-no-limits", "--permit-egress", "10.9.0.0/24"}, flags...)...)
		return server
	}

	server := serve(old)
	old.Run("deploy")
	running, suspended, sleeper := old.ID("run", "--sandbox", "app"), old.ID("run", "--sandbox", "app"), old.ID("run", "--sandbox", "app")
	oldStart := s.state(running).StartID
	for _, id := range []string{running, suspended, sleeper} {
		old.Run("exec", id, "--", "sh", "-c", "echo "+id+" >/mark")
	}
	job := old.ID("exec", running, "--detach", "--", "sh", "-c", "echo before; until [ -e /go ]; do sleep 0.1; done; echo after")
	old.Run("save", running, "--image", "saved")
	old.Run("suspend", suspended, sleeper)
	old.AwaitGuests(1)
	guests := old.Guests()
	testkit.Check(t, server.Interrupt())

	// continues checks that a MicroVM has the memory of the old image, and the files of source.
	continues := func(id, source string) {
		t.Helper()
		if state := s.state(id); state.StartID != oldStart {
			t.Errorf("%s is not from the old snapshot: %+v", id, state)
		}
		if mark := today.ID("exec", id, "--", "cat", "/mark"); mark != source {
			t.Errorf("%s has the files of %q, want those of %s", id, mark, source)
		}
		s.checkEgress(id)
	}

	// Its running guest is adopted.
	server = serve(today)
	continues(running, running)
	if now := today.Guests(); !slices.Equal(now, guests) {
		t.Errorf("the guests were the processes %v, and are now %v", guests, now)
	}
	today.Run("cp", filepath.Join(today.Dir, "serverless.yml"), running+":/go")
	testkit.Contains(t, today.Run("exec", running, "--attach", job), "before\nafter\n")
	testkit.Contains(t, today.Run("exec", running, "--tty", "--", "sh", "-c", "test -t 0 && echo a terminal"), "a terminal\r\n")
	testkit.Contains(t, old.Run("exec", running, "--", "cat", "/go"), service) // a caller who has not upgraded
	testkit.Contains(t, today.Run("logs", "--sandbox", "app"), "probe starting")
	s.checkOldFileCalls(running)
	today.Run("suspend", running)
	today.AwaitGuests(0)
	today.Run("resume", running)
	continues(running, running)
	continues(today.ID("fork", running), running)

	// Its suspended MicroVM resumes, and its images launch.
	today.Run("resume", suspended)
	continues(suspended, suspended)
	testkit.Contains(t, strings.Join(s.state(suspended).HookNames(), " "), "ready run suspend resume")
	continues(today.ID("run", "--image", "saved"), running)

	// An unchanged service keeps its snapshot, until a deploy is forced.
	today.Run("deploy")
	launched := today.ID("run", "--sandbox", "app")
	today.Run("exec", launched, "--", "sh", "-c", "echo "+launched+" >/mark")
	continues(launched, launched)
	today.Run("deploy", "--force")
	renewed := today.ID("run", "--sandbox", "app")
	if s.state(renewed).StartID == oldStart {
		t.Error("a forced deploy kept the old snapshot")
	}
	s.checkEgress(renewed)

	// The old programs are kept through a later restart too.
	testkit.Check(t, server.Interrupt())
	serve(today, "--terminate-on-stop")
	today.Run("resume", sleeper)
	continues(sleeper, sleeper)
	continues(running, running)
}
