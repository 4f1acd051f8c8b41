//go:build linux

package gvisor

import (
	"net/http"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/host/cgroup"
	"github.com/sandpit/sandpit/internal/runtime/runtimetest"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestOutOfMemoryKillsOnlyTheLargestProcess(t *testing.T) {
	rt := newRuntime(t, t.TempDir(), egress.Policy{})
	rt.cgroups, _ = cgroup.Open() // where there are any, the kill must come before the host's
	spec := runtimetest.HogSpec(t, writeDisk, 384)
	parent := runtimetest.Start(t, rt, spec)
	parent.Must(http.MethodGet, "/memory/4", "")   // so that it is larger than a child with a memfd
	parent.Must(http.MethodGet, "/sparse/800", "") // as the stacks of many threads are: large, but hardly touched

	greedyChildren := func(t *testing.T, g *runtimetest.Running, ways ...string) {
		for _, way := range ways {
			if got := g.Must(http.MethodGet, "/child/"+way+"/1000", ""); got != "signal: killed" {
				t.Errorf("%s: a child that took 1,000 MiB ended with %q", way, got)
			}
			if got := g.Must(http.MethodGet, "/child/"+way+"/300", ""); got != "got all" {
				t.Errorf("%s: after that, one that took 300 MiB ended with %q", way, got)
			}
		}
		testkit.Eventually(t, "each kill is reported once", func() bool {
			reports := 0
			for _, line := range g.Lines() {
				if line.Stream == runtime.Sandpit && strings.Contains(line.Text, `("hog"), which held`) {
					reports++
				}
			}
			return reports == len(ways)
		})
	}

	snapshot := t.TempDir()
	testkit.Check(t, parent.Guest.(*Guest).Snapshot(t.Context(), snapshot))
	testkit.Check(t, parent.Guest.(*Guest).Continue(t.Context()))
	t.Run("after a snapshot", func(t *testing.T) { greedyChildren(t, parent, "memory", "populated", "memfd", "append") })
	t.Run("with memory that stays", func(t *testing.T) {
		if got := parent.Must(http.MethodGet, "/child/segment/1000", ""); got != "signal: killed" {
			t.Errorf("the child ended with %q", got)
		}
		for range 50 { // the kernel checks only while the guest runs
			parent.Must(http.MethodGet, "/memory/0", "")
		}
	})
	t.Run("with ever more of it", func(t *testing.T) {
		for range 12 { // each leaves at least 32 MiB
			parent.Must(http.MethodGet, "/child/segment/1000", "")
		}
		parent.AwaitLine(runtime.Sandpit, "removed System V segment")
	})
	t.Run("in a clone", func(t *testing.T) {
		clone, err := rt.Restore(t.Context(), spec, snapshot)
		testkit.Check(t, err)
		greedyChildren(t, runtimetest.Activate(t, clone), "shared", "threads", "read", "random")
	})
}
