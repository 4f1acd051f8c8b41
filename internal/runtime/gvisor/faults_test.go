//go:build linux

package gvisor

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/host/cgroup"
	"github.com/sandpit/sandpit/internal/runtime/host/guestdir"
	"github.com/sandpit/sandpit/internal/runtime/runtimetest"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestKeptProgramsAreCheckedAndPutBack(t *testing.T) {
	dir, snapshot, spec := t.TempDir(), t.TempDir(), runtimetest.ProbeSpec(t, writeDisk, nil)
	first := persistent(t, dir, testkit.Programs(t))
	g := runtimetest.Start(t, first, spec)
	testkit.Check(t, g.Guest.(*Guest).Snapshot(t.Context(), snapshot))
	g.Stop()

	later := release(t, dir, "later")
	for _, name := range []string{initDiskFile, runscFile} {
		path := filepath.Join(programsDir(dir), first.programs.id, name)
		wantDoubt := func(fault string) {
			_, err := later.Restore(t.Context(), spec, snapshot)
			runtimetest.WantDoubt(t, err, path, fault)
		}
		runtimetest.WithFileFaults(t, path, wantDoubt)
		content := testkit.Must(os.ReadFile(path))(t)
		content[len(content)/2] ^= 1
		testkit.Check(t, errors.Join(os.Remove(path), os.WriteFile(path, content, 0o555)))
		wantDoubt("changed")
		persistent(t, dir, testkit.Programs(t))
	}
	testkit.Check(t, os.Remove(first.programs.initDisk))
	persistent(t, dir, testkit.Programs(t))
	runtimetest.Activate(t, testkit.Must(later.Restore(t.Context(), spec, snapshot))(t)).State()
}

func TestCleanupKeepsProgramsForAGuestWithNoRecord(t *testing.T) {
	dir := t.TempDir()
	rt, kept := newRuntime(t, dir, egress.Policy{}), filepath.Join(programsDir(dir), "earlier")
	testkit.Check(t, errors.Join(os.Mkdir(kept, 0o700), rt.Cleanup([]string{"unreadable"}, nil)))
	testkit.Must(os.Stat(kept))(t)
}

func TestGuestRunsOnWithAFullDisk(t *testing.T) {
	disk := testkit.SmallDisk(t, 32)
	g := runtimetest.Start(t, newRuntime(t, filepath.Join(disk, "runtime"), egress.Policy{}), runtimetest.ProbeSpec(t, writeDisk, nil))
	savable, filler := g.Guest.(*Guest), filepath.Join(disk, "filler")
	if os.WriteFile(filler, make([]byte, 32<<20), 0o600) == nil {
		t.Fatal("the disk is not full")
	}
	g.Must(http.MethodPost, "/print?n=1000&text="+strings.Repeat("p", 1000), "")
	if savable.Snapshot(t.Context(), disk) == nil {
		t.Fatal("the snapshot fitted")
	}
	testkit.Check(t, savable.Continue(t.Context()))
	g.Client.CloseIdleConnections()
	g.State()

	testkit.Check(t, os.Remove(filler))
	g.Must(http.MethodPost, "/print?n=2&text=later", "")
	g.AwaitLine(runtime.Stdout, "later")
}

func TestKillByLinuxHasItsReason(t *testing.T) {
	rt := newRuntime(t, t.TempDir(), egress.Policy{})
	var err error
	if rt.cgroups, err = cgroup.Open(); err != nil {
		testkit.Skip(t, "limits need cgroups: "+err.Error())
	}
	g := runtimetest.Start(t, rt, runtimetest.HogSpec(t, writeDisk, 1024))
	// A real kill for the machine's memory would need the machine to run out. Its counters are the same.
	record := guestdir.CgroupRecord(g.Guest.(*Guest).dir)
	group := cgroup.Load(record)
	defer func() { testkit.Check(t, group.Remove()) }()
	counters := testkit.WriteTree(t, t.TempDir(), map[string]string{"memory.events": "oom 0\noom_kill 1\n"})
	testkit.Check(t, os.WriteFile(record, fmt.Appendf(nil, `{"v2":true,"dirs":{"memory":%q}}`, counters), 0o600))
	g.Guest.(*Guest).sentry.Kill()
	<-g.Done()
	if exit := g.Exit(); exit.Err != nil || !strings.Contains(exit.Exceeded, "the machine ran out of memory") {
		t.Errorf("it ended with %+v", exit)
	}
	testkit.Check(t, os.Remove(record))
}

func TestIdleGuestsGoFirstWhenMemoryIsShort(t *testing.T) {
	rt, spec, snapshot := newRuntime(t, t.TempDir(), egress.Policy{}), runtimetest.ProbeSpec(t, writeDisk, nil), t.TempDir()
	standbyGuest := runtimetest.Start(t, rt, spec).Guest.(*Guest)
	testkit.Check(t, errors.Join(standbyGuest.Snapshot(t.Context(), snapshot), standbyGuest.Standby(t.Context())))
	frozen := func() runtime.Savable {
		g := testkit.Must(rt.Restore(t.Context(), spec, snapshot))(t)
		t.Cleanup(g.Stop)
		testkit.Check(t, g.Freeze(t.Context()))
		return g
	}
	spare, used := frozen().(*Guest), runtimetest.Activate(t, frozen())

	go rt.oomKiller.Run(t.Context(), func() int64 { return -1 })
	testkit.Eventually(t, "both idle guests end", func() bool { return spare.sentry.HasEnded() && standbyGuest.sentry.HasEnded() })
	used.State()
}
