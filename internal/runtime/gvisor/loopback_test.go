//go:build linux

package gvisor

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/host/cgroup"
	"github.com/sandpit/sandpit/internal/runtime/host/guestdir"
	"github.com/sandpit/sandpit/internal/runtime/runtimetest"
	"github.com/sandpit/sandpit/internal/testkit"
)

func loopbackSpec(t *testing.T) runtime.Spec {
	root := t.TempDir()
	testkit.GoBuild(t, testkit.Module+"/internal/testkit/loopback", filepath.Join(root, "app"))
	return runtime.Spec{Disk: writeDisk(t, root), App: guest.App{Args: []string{"/app"}}, Size: runtime.Size{MemoryMiB: 1024, CPUs: 2, DiskGiB: 1}}
}

// snapshotWithPacketsQueued saves a guest with stalled connections so slowly that their probes come due meanwhile.
func snapshotWithPacketsQueued(t *testing.T, rt *Runtime, spec runtime.Spec) (snapshot string) {
	t.Helper()
	var err error
	if rt.cgroups, err = cgroup.Open(); err != nil {
		testkit.Skip(t, "slowing a guest needs cgroups: "+err.Error())
	}
	parent, snapshot := runtimetest.Start(t, rt, spec), t.TempDir()
	defer parent.Stop()
	parent.Must(http.MethodGet, "/begin/stalled", "")
	g := parent.Guest.(*Guest)
	group, quota := cgroup.Load(guestdir.CgroupRecord(g.dir)), "cpu.cfs_quota_us"
	if group.V2 {
		quota = "cpu.max"
	}
	testkit.Check(t, os.WriteFile(filepath.Join(group.Dirs["cpu"], quota), []byte("10000"), 0)) // a tenth of a core
	testkit.Check(t, g.Snapshot(t.Context(), snapshot))
	return snapshot
}

// wantAnswers makes enough connections to reach each of the kernel's queues.
func wantAnswers(t *testing.T, restored runtime.Guest) {
	t.Helper()
	g := runtimetest.Activate(t, restored)
	g.Client.Timeout = 20 * time.Second
	for range 16 {
		g.Do(http.MethodGet, "/", "")
		g.Client.CloseIdleConnections()
	}
}

func TestSlowSnapshotRestoresAGuestThatAnswers(t *testing.T) {
	rt, spec := newRuntime(t, t.TempDir(), egress.Policy{}), loopbackSpec(t)
	wantAnswers(t, testkit.Must(rt.Restore(t.Context(), spec, snapshotWithPacketsQueued(t, rt, spec)))(t))
}

func TestLoopbackSurvivesSnapshots(t *testing.T) {
	rt, spec := newRuntime(t, t.TempDir(), egress.Policy{}), loopbackSpec(t)
	for _, state := range []string{"stalled", "lossy", "churning", "streaming", "queued", "half-open", "closing", "namespace"} {
		t.Run(state, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			parent := runtimetest.Start(t, rt, spec)
			parent.Must(http.MethodGet, "/begin/"+state, "")
			time.Sleep(50 * time.Millisecond) // for its goroutines to get going; too short a time fails nothing
			family := []*runtimetest.Running{parent}
			for generation := range 2 {
				g, snapshot := family[generation].Guest.(*Guest), t.TempDir()
				testkit.Check(t, errors.Join(g.Snapshot(ctx, snapshot), g.Continue(ctx)))
				family = append(family, runtimetest.Activate(t, testkit.Must(rt.Restore(ctx, spec, snapshot))(t)))
			}
			for _, g := range family {
				g.Client.CloseIdleConnections()
				g.Client.Timeout = 30 * time.Second
				g.Must(http.MethodGet, "/check/"+state, "")
			}
		})
	}
}
