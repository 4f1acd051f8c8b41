package state

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestNewerFormatIsRefused(t *testing.T) {
	t.Setenv("SANDPIT_HOME", testkit.WriteTree(t, t.TempDir(), map[string]string{"format": "999\n"}))
	if _, err := Open(); err == nil || !strings.Contains(err.Error(), "a newer sandpit wrote it") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyDeadSessionsAreCleared(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("SANDPIT_HOME", "")
	t.Setenv("XDG_STATE_HOME", dir)
	home, err := Open()
	if string(home) != filepath.Join(dir, "sandpit") {
		t.Fatalf("the state is in %q: %v", home, err)
	}
	var cleared []string
	start := func(sandboxID string) *Session {
		session := home.NewSession()
		testkit.Check(t, session.Open(t.Context(), func(dir string) bool { cleared = append(cleared, dir); return true }))
		t.Cleanup(func() { testkit.Check(t, session.Close()) })
		testkit.Check(t, session.Announce(Announcement{Endpoint: "of " + sandboxID, SandboxIDs: []string{sandboxID}}))
		return session
	}
	start("living")
	dead := start("dead")
	testkit.Check(t, dead.alive.Close()) // what the kernel does for a killed process

	if devs := home.Devs(); len(devs) != 1 || devs[0].Endpoint != "of living" {
		t.Errorf("found %v", devs)
	}
	start("next")
	if !slices.Equal(cleared, []string{dead.Dir}) || len(home.sessionDirs()) != 2 {
		t.Errorf("cleared %v, and left %v", cleared, home.sessionDirs())
	}
}
