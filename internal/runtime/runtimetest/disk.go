//go:build linux

package runtimetest

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

// RunFullDisk checks that a guest which fills the machine's disk is ended, and no
// other. Open makes a runtime that keeps its guests in dir.
func RunFullDisk(t *testing.T, makeDisk DiskMaker, open func(dir string) runtime.Adopter) {
	testkit.NeedGuests(t)
	const diskMiB, heldMiB = 96, 30
	disk := testkit.SmallDisk(t, diskMiB)
	spec := HogSpec(t, makeDisk, 256)
	write := func(g *Running, mib int) {
		t.Helper()
		if got := g.Must(http.MethodGet, fmt.Sprint("/synced/", mib), ""); got != "got all" {
			t.Fatalf("of %d MiB it %s", mib, got)
		}
	}

	// A boot needs more room than the small disk has. Of the guests on that, one is restored and the other adopted.
	dir, snapshot := filepath.Join(disk, "runtime"), t.TempDir()
	booted := Start(t, open(t.TempDir()), spec).Guest.(runtime.Savable)
	testkit.Check(t, booted.Snapshot(t.Context(), snapshot))
	booted.Stop()
	rt := open(dir)
	first := restore(t, rt, spec, snapshot).Guest.(runtime.Persistent)
	first.Detach()
	rt = open(dir)
	adopted, err := rt.Adopt(t.Context(), first.ID())
	testkit.Check(t, err)
	writer, neighbour := Activate(t, adopted), restore(t, rt, spec, snapshot)

	// The control: the disk is full, but of a snapshot, and its guest is the largest.
	write(writer, heldMiB)
	unsaved := filepath.Join(disk, "snapshot")
	testkit.Check(t, os.Mkdir(unsaved, 0o700))
	testkit.Check(t, os.WriteFile(filepath.Join(unsaved, "other"), make([]byte, (diskMiB-2*heldMiB)<<20), 0o600))
	if err := adopted.Snapshot(t.Context(), unsaved); err == nil {
		t.Fatal("the snapshot fitted")
	}
	time.Sleep(300 * time.Millisecond) // for the DiskKiller to measure; too short a time fails nothing
	testkit.Check(t, os.RemoveAll(unsaved))
	write(writer, 1)

	if response, err := writer.Client.Get(writer.URL + "/synced/1000"); err == nil {
		response.Body.Close()
	}
	testkit.Eventually(t, "the writer is ended", func() bool { return bounded.IsClosed(writer.Done()) })
	if exit := writer.Exit(); !strings.Contains(exit.Exceeded, "the machine ran out of disk") {
		t.Errorf("it ended with %+v", exit)
	}
	writer.Stop()
	write(neighbour, heldMiB)
}
