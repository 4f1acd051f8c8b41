//go:build linux

package gvisor

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/runtimetest"
	"github.com/sandpit/sandpit/internal/testkit"
)

// lastRelease opens a runtime on the last release's programs, and then one on today's in the same directory.
func lastRelease(t *testing.T) (old, today *Runtime) {
	t.Helper()
	testkit.NeedGuests(t)
	programs, dir := os.Getenv("SANDPIT_TEST_RELEASE"), t.TempDir()
	if programs == "" {
		testkit.Skip(t, "SANDPIT_TEST_RELEASE does not name the last release's programs")
	}
	old = persistent(t, dir, programs)
	old.programs.unlayered = true
	return old, persistent(t, dir, testkit.Programs(t))
}

func TestOldGVisorThatRestoresADeadNetworkIsNoticed(t *testing.T) {
	old, today := lastRelease(t)
	defer func(usual time.Duration) { probeTimeout = usual }(probeTimeout)
	probeTimeout = time.Second
	spec := loopbackSpec(t)
	// Nearly every such snapshot is bad. Whichever it is, no guest that Restore returns may be deaf.
	for range 3 {
		restored, err := today.Restore(t.Context(), spec, snapshotWithPacketsQueued(t, old, spec))
		if err != nil {
			if errors.Is(err, runtime.ErrDamaged) || !strings.Contains(err.Error(), "did not answer") {
				t.Error(err)
			}
			return
		}
		wantAnswers(t, restored)
	}
}

func TestOldGVisorIsResumedExactlyOnce(t *testing.T) {
	old, today := lastRelease(t)
	running := runtimetest.Start(t, old, runtimetest.ProbeSpec(t, writeDisk, nil))
	g := running.Guest.(*Guest)
	t.Cleanup(func() { _ = today.Discard(g.ID()) })
	for range 2 {
		testkit.Check(t, errors.Join(g.Snapshot(t.Context(), t.TempDir()), g.Continue(t.Context()), g.Continue(t.Context())))
	}
	adopt := func() {
		t.Helper()
		g.Detach()
		running = runtimetest.Activate(t, testkit.Must(today.Adopt(t.Context(), g.ID()))(t))
		g = running.Guest.(*Guest)
		running.State()
	}
	testkit.WriteTree(t, g.dir, map[string]string{pausedFile: ""}) // as a crash just after a resume leaves it
	adopt()
	testkit.Check(t, g.Snapshot(t.Context(), t.TempDir()))
	adopt()
	if _, err := os.Stat(filepath.Join(g.dir, pausedFile)); err == nil {
		t.Error("it is still marked as paused")
	}
}
