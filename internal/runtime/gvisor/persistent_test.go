//go:build linux

package gvisor

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/runtimetest"
	"github.com/sandpit/sandpit/internal/testkit"
)

// release opens a persistent runtime whose programs differ from those of any other mark.
func release(t *testing.T, dir, mark string) *Runtime {
	t.Helper()
	testkit.NeedGuests(t)
	installed := t.TempDir()
	for _, name := range []string{"sandpit-runsc", "sandpit-guest"} {
		program, err := os.ReadFile(filepath.Join(testkit.Programs(t), name))
		testkit.Check(t, errors.Join(err, os.WriteFile(filepath.Join(installed, name), append(program, mark...), 0o755)))
	}
	defer os.RemoveAll(installed)
	return persistent(t, dir, installed)
}

// persistent opens a persistent runtime on the programs in installed.
func persistent(t *testing.T, dir, installed string) *Runtime {
	t.Helper()
	testkit.NeedGuests(t)
	rt, err := New(t.Context(), Options{Dir: dir, Runsc: filepath.Join(installed, "sandpit-runsc"), Init: filepath.Join(installed, "sandpit-guest"), Persistent: true})
	testkit.Check(t, err)
	t.Cleanup(func() { testkit.Check(t, rt.Close()) })
	return rt
}

func TestUpgradeKeepsTheProgramsThatAreNeeded(t *testing.T) {
	dir, snapshot, spec := t.TempDir(), t.TempDir(), runtimetest.ProbeSpec(t, writeDisk, nil)
	old := runtimetest.Start(t, release(t, dir, "old"), spec)
	startID, id := old.State().StartID, old.Guest.(*Guest).ID()
	old.Guest.(*Guest).Detach()

	rt := release(t, dir, "new")
	cleanup := func(guests, snapshots []string, wantPrograms int) {
		t.Helper()
		testkit.Check(t, rt.Cleanup(guests, snapshots))
		if kept := names(programsDir(dir)); len(kept) != wantPrograms {
			t.Fatalf("kept the programs %v, want %d", kept, wantPrograms)
		}
	}
	cleanup([]string{id}, nil, 2)
	adopted, err := rt.Adopt(t.Context(), id)
	testkit.Check(t, err)
	runtimetest.Activate(t, adopted)
	testkit.Check(t, adopted.Snapshot(t.Context(), snapshot))
	adopted.Stop()

	cleanup(nil, []string{snapshot}, 2)
	restored, err := rt.Restore(t.Context(), spec, snapshot)
	testkit.Check(t, err)
	if got := runtimetest.Activate(t, restored).State().StartID; got != startID {
		t.Errorf("the app started anew")
	}
	restored.Stop()
	cleanup(nil, nil, 1)
}

func TestAdoptingAGuestLeftInASnapshot(t *testing.T) {
	dir := t.TempDir()
	g := runtimetest.Start(t, newRuntime(t, dir, egress.Policy{}), runtimetest.ProbeSpec(t, writeDisk, nil))
	g.State()
	testkit.Check(t, g.Guest.(*Guest).Snapshot(t.Context(), t.TempDir()))
	g.Guest.(*Guest).Detach()

	adopted, err := newRuntime(t, dir, egress.Policy{}).Adopt(t.Context(), g.Guest.(*Guest).ID())
	testkit.Check(t, err)
	if got := runtimetest.Activate(t, adopted).State().Requests; got != 2 {
		t.Errorf("the guest counts %d requests, want 2", got)
	}
}

func TestAdoptingAGuestThatHasEnded(t *testing.T) {
	for want, end := range map[runtime.Exit]func(*runtimetest.Running){
		{Err: runtime.ErrLost}: func(g *runtimetest.Running) { g.Guest.(*Guest).sentry.Kill() },
		{Code: 7}:              func(g *runtimetest.Running) { g.Must(http.MethodPost, "/exit?code=7", "") },
	} {
		dir := t.TempDir()
		g := runtimetest.Start(t, newRuntime(t, dir, egress.Policy{}), runtimetest.ProbeSpec(t, writeDisk, nil))
		first := g.Guest.(*Guest)
		first.released.Do(first.output.close) // as if its server were gone, but for the link
		end(g)
		<-first.Done()

		adopted, err := newRuntime(t, dir, egress.Policy{}).Adopt(t.Context(), first.ID())
		testkit.Check(t, err)
		<-runtimetest.Activate(t, adopted).Done()
		if adopted.Exit() != want {
			t.Errorf("it ended with %+v, want %+v", adopted.Exit(), want)
		}
	}
}

func TestOneChangedByteIsDetected(t *testing.T) {
	rt, spec, snapshot := newRuntime(t, t.TempDir(), egress.Policy{}), runtimetest.ProbeSpec(t, writeDisk, nil), t.TempDir()
	original := runtimetest.Start(t, rt, spec).Guest.(*Guest)
	testkit.Check(t, original.Snapshot(t.Context(), snapshot))
	original.Stop()
	shared := filepath.Join(snapshot, "layer-1")
	parts, _ := filepath.Glob(filepath.Join(snapshot, "*"))
	for _, path := range append(parts, spec.Disk) {
		flip := func() {
			content, err := os.ReadFile(path)
			testkit.Check(t, err)
			content[len(content)/2] ^= 1
			testkit.Check(t, os.WriteFile(path, content, 0o600))
		}
		flip()
		if _, err := rt.Restore(t.Context(), spec, snapshot); path == spec.Disk {
			runtimetest.WantDoubt(t, err, path, "changed")
		} else if !errors.Is(err, runtime.ErrDamaged) {
			t.Errorf("with %s changed: %v", filepath.Base(path), err)
		}
		if path == shared {
			testkit.Check(t, os.Link(shared, filepath.Join(t.TempDir(), "another snapshot's")))
			_, err := rt.Restore(t.Context(), spec, snapshot)
			runtimetest.WantDoubt(t, err, path, "changed, and shared")
		}
		flip()
	}
	repaired, err := rt.Restore(t.Context(), spec, snapshot)
	testkit.Check(t, err)
	runtimetest.Activate(t, repaired).State()
}

// names lists a directory, which need not exist.
func names(dir string) (list []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		list = append(list, entry.Name())
	}
	return list
}
