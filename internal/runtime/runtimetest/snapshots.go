//go:build linux

package runtimetest

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/testkit"
)

var snapshotCases = map[string]testCase{
	"ClonesShareOnlyThePast":         testClones,
	"FailedSnapshotLeavesItRunning":  testFailedSnapshot,
	"FrozenGuestContinuesWhenActive": testFreeze,
	"DamagedSnapshotIsRefused":       testDamagedSnapshot,
	"CloneShowsTheAppAsPID1":         testPID1,
}

func testPID1(t *testing.T, rt runtime.Runtime, spec runtime.Spec) {
	spec.App.User, spec.App.Env = "worker", []string{"SCHEDULE=hourly"}
	g := restore(t, rt, spec, Start(t, rt, spec).saveAndStop())
	for path, stream := range map[string]runtime.Stream{"/proc/1/fd/1": runtime.Stdout, "/proc/1/fd/2": runtime.Stderr} {
		g.Must(http.MethodPut, "/file?path="+path, "x7\n") // from the init, this would be an exit code
		g.AwaitLine(stream, "x7")
	}
	if env := g.Must(http.MethodGet, "/file?path=/proc/1/environ", ""); !strings.Contains(env, "\x00SCHEDULE=hourly\x00") {
		t.Errorf("/proc/1/environ holds %q", env)
	}
}

func testClones(t *testing.T, rt runtime.Runtime, spec runtime.Spec) {
	parent := Start(t, rt, spec)
	before := parent.State() // leaves a connection open, which must not hinder the snapshot
	parent.Must(http.MethodPut, "/file?path=/tmp/note", "by the parent")
	snapshot := parent.saveAndStop()

	a, b := restore(t, rt, spec, snapshot), restore(t, rt, spec, snapshot)
	stateA, stateB := a.State(), b.State()
	if stateA.StartID != before.StartID || stateB.StartID != before.StartID || stateA.Requests != 2 || stateB.Requests != 2 {
		t.Errorf("the clones do not continue the parent: %+v, %+v", stateA, stateB)
	}
	if stateA.Random == stateB.Random {
		t.Errorf("both clones read %s from the kernel", stateA.Random)
	}
	a.Must(http.MethodPut, "/file?path=/tmp/note", "by a")
	a.Must(http.MethodPut, "/file?path=/data/seed", "by a")
	for path, want := range map[string]string{"/tmp/note": "by the parent", "/data/seed": "from the image"} {
		if got := b.Must(http.MethodGet, "/file?path="+path, ""); got != want {
			t.Errorf("%s of the other clone is %q, want %q", path, got, want)
		}
	}
	if lines := b.Lines(); len(lines) > 0 {
		t.Errorf("a clone repeated its parent's output: %v", lines)
	}

	resumed := restore(t, rt, spec, a.saveAndStop())
	if got := resumed.Must(http.MethodGet, "/file?path=/data/seed", ""); got != "by a" || resumed.State().Requests != 3 {
		t.Errorf("a second snapshot lost memory or disk: %q", got)
	}
}

func testFailedSnapshot(t *testing.T, rt runtime.Runtime, spec runtime.Spec) {
	g := Start(t, rt, spec)
	if err := g.Guest.(runtime.Savable).Snapshot(t.Context(), filepath.Join(t.TempDir(), "absent")); err == nil {
		t.Fatal("a snapshot into a missing directory succeeded")
	}
	if got := g.State().Requests; got != 1 {
		t.Errorf("the guest counts %d requests", got)
	}
}

func testFreeze(t *testing.T, rt runtime.Runtime, spec runtime.Spec) {
	spare, err := rt.(runtime.Restorer).Restore(t.Context(), spec, Start(t, rt, spec).saveAndStop())
	testkit.Check(t, err)
	t.Cleanup(spare.Stop)
	testkit.Check(t, spare.Freeze(t.Context()))

	if state := Activate(t, spare).State(); state.Requests != 1 || len(state.Hooks) > 0 {
		t.Errorf("the spare had been used: %+v", state)
	}
	if err := spare.Activate(t.Context(), runtime.Attachment{}); err == nil {
		t.Error("a guest was handed over twice")
	}
}

func testDamagedSnapshot(t *testing.T, rt runtime.Runtime, spec runtime.Spec) {
	snapshot := Start(t, rt, spec).saveAndStop()
	parts, err := filepath.Glob(filepath.Join(snapshot, "*"))
	testkit.Check(t, err)
	for _, part := range parts {
		testkit.WriteTree(t, snapshot, map[string]string{filepath.Base(part): "rubbish"})
	}
	if g, err := rt.(runtime.Restorer).Restore(t.Context(), spec, snapshot); err == nil {
		g.Stop()
		t.Error("rubbish was restored")
	}
}
