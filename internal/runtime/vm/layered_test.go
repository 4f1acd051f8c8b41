//go:build linux

package vm

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/runtime/layers"
	"github.com/sandpit/sandpit/internal/runtime/manifest"
	"github.com/sandpit/sandpit/internal/runtime/runtimetest"
	"github.com/sandpit/sandpit/internal/runtime/vm/qemu"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// layeredCases are run by TestOrdinaryGuests, to save a boot.
var layeredCases = map[string]func(*testing.T, family){
	"LaterSnapshotWritesWhatChanged": testLaterSnapshots,
	"ManySnapshotsStaySmall":         testManySnapshots,
	"GenerationsMatchAModel":         testGenerations,
	"UnlayeredSnapshotGoesOn":        testUnlayered,
	"LostOrDamagedLinksCostNoData":   testLostLinks,
	"DamagedBaseIsNotCopied":         testDamagedBase,
	"NoSharingGivesEachItsOwnMemory": testNoSharing,
}

// slackBytes allows for what a guest's kernel and init change by themselves.
const slackBytes = 8 << 20

func wantIncremental(t *testing.T, before, after saved, changed int64) {
	t.Helper()
	written := after.bytesBeyond(t, before)
	t.Logf("after changes of %d KiB, a snapshot wrote %d KiB", changed>>10, written>>10)
	if written > changed+slackBytes {
		t.Error("that is too much")
	}
}

func testLaterSnapshots(t *testing.T, f family) {
	g := f.first(t)
	g.write(inMemory, 0, storeBytes, 1)
	g.write(inFile, 0, storeBytes, 2)
	grown := g.snapshot()
	if grown.shares(t, saved{dir: f.root}, memoryFile) {
		t.Error("a guest that has grown kept its base, so its forks would not share what it added")
	}

	// The parent still maps the old base, and the fork maps the new one.
	for _, g := range []*modelled{g, f.restore(t, grown)} {
		g.write(inMemory, 0, 1<<20, 3)
		g.write(inMemory, 2<<20, 4<<20, 0) // zeros, over a base that has none there
		g.write(inFile, 1<<20, 1<<20, 4)
		g.write(inFile, 3<<20, 1<<20, 0)
		second := g.snapshot()
		wantIncremental(t, grown, second, 6<<20)
		g.Stop()

		resumed := f.restore(t, second)
		resumed.restart()
		third := resumed.snapshot()
		wantIncremental(t, second, third, 0)
		resumed.Stop()
		testkit.Check(t, os.RemoveAll(second.dir))
		f.restore(t, third).Stop()
	}
}

func testManySnapshots(t *testing.T, f family) {
	g := f.first(t)
	last := g.snapshot()
	for i := range 2 * layers.MaxLayers {
		g.write(inFile, i*64<<10, 64<<10, 1+i) // so that every layer stays in use
		testkit.Check(t, os.RemoveAll(last.dir))
		last = g.snapshot()
	}
	live := testkit.Must(fsutil.Size(filepath.Join(last.dir, memoryFile)))(t)
	for _, e := range testkit.Must(layers.ReadIndex(last.dir))(t).Extents {
		live += int64(e.Bytes())
	}
	if bytes := testkit.Must(fsutil.Size(last.dir))(t); bytes > live+2*slackBytes {
		t.Errorf("a snapshot of %d KiB takes %d KiB", live>>10, bytes>>10)
	}
	if held := (saved{dir: filepath.Join(g.guest.dir, lastDir)}).bytesBeyond(t, last); held > 0 {
		t.Errorf("the guest holds %d bytes of earlier snapshots", held)
	}
	f.restore(t, last)
}

func testGenerations(t *testing.T, f family) {
	const pages = checkedBytes / qemu.PageBytes
	random := rand.New(rand.NewPCG(1, 0))
	g := f.first(t)
	var snapshots []saved
	for generation := range 16 {
		for range 8 {
			first := random.IntN(pages)
			count := min(1+random.IntN(1<<random.IntN(11)), pages-first)
			// Few seeds, so that pages often go back to zeros or to what an ancestor had.
			g.write([]store{inMemory, inFile}[random.IntN(2)], first*qemu.PageBytes, count*qemu.PageBytes, random.IntN(3))
		}
		if generation%6 == 3 { // enough for a new base
			g.write(inMemory, checkedBytes, storeBytes-checkedBytes, generation)
		}
		snapshots = append(snapshots, g.snapshot())
		switch random.IntN(4) {
		case 0: // it runs on
		case 1:
			g.restart()
		case 2:
			g.Stop()
			g = f.restore(t, snapshots[len(snapshots)-1])
		case 3:
			g.Stop()
			i := random.IntN(len(snapshots))
			g = f.restore(t, snapshots[i])
			testkit.Check(t, os.RemoveAll(snapshots[i].dir))
			snapshots = append(snapshots[:i], snapshots[i+1:]...)
		}
	}
	g.check()
	for _, s := range snapshots {
		f.restore(t, s).Stop()
	}
}

// snapshotUnlayered writes what releases before chains did, and stops the guest.
func (m *modelled) snapshotUnlayered() saved {
	t, g := m.t, m.guest
	defer m.Stop()
	testkit.Check(t, g.Snapshot(t.Context(), t.TempDir())) // only to halt it
	s := saved{t.TempDir(), m.contents}
	devices, layer := testkit.Must(createFile(s.dir, "devices"))(t), testkit.Must(createFile(s.dir, "layer.ext4"))(t)
	disk, memory := testkit.Must(os.Open(filepath.Join(g.dir, layerFile)))(t), testkit.Must(g.machine.OpenMemory(smallMiB))(t)
	defer memory.Close()
	testkit.Check(t, errors.Join(g.machine.SaveDevices(devices), fsutil.CopySparse(layer, disk), g.writeBase(t.Context(), filepath.Join(s.dir, "memory"), memory),
		devices.Close(), layer.Close(), disk.Close()))
	testkit.Check(t, manifest.Write(&fsutil.Checksums{}, s.dir, []string{"devices", "memory", "layer.ext4"}, g.config))
	return s
}

func testUnlayered(t *testing.T, f family) {
	g := f.first(t)
	g.write(inMemory, 0, 2<<20, 1)
	g.write(inFile, 0, 2<<20, 2)
	old := g.snapshotUnlayered()

	g = f.restore(t, old)
	g.write(inMemory, 1<<20, 2<<20, 3)
	next := g.snapshot()
	if !next.shares(t, old, memoryFile) {
		t.Error("its memory was written again")
	}
	f.restore(t, next)
}

func testDamagedBase(t *testing.T, f family) {
	parent := f.first(t)
	parent.write(inMemory, 0, storeBytes, 1) // for a base that the other cases do not have
	grown := parent.snapshot()
	parent.Stop()
	g, base := f.restore(t, grown), filepath.Join(grown.dir, memoryFile)
	flipByte(t, base, 0)
	if err := g.guest.Snapshot(t.Context(), t.TempDir()); err == nil || !strings.Contains(err.Error(), "has changed") {
		t.Errorf("a snapshot over a damaged base gave %v", err)
	}
	flipByte(t, base, 0)
	f.restore(t, g.snapshot())
}

func testLostLinks(t *testing.T, f family) {
	g := f.first(t)
	links := filepath.Join(g.guest.dir, lastDir)
	newestLayer := func(dir string) string {
		index := testkit.Must(layers.ReadIndex(dir))(t)
		return filepath.Join(dir, index.Layers[len(index.Layers)-1].Name())
	}
	var last saved
	for i, spoil := range []func(){
		func() { testkit.Check(t, os.RemoveAll(links)) }, // as for a guest of an older release, or after a crash
		func() { testkit.Check(t, os.Remove(newestLayer(links))) },
		func() { flipByte(t, filepath.Join(links, memoryFile), 0) }, // a base of its own, which QEMU does not map
		func() {
			flipByte(t, newestLayer(links), 0)
			_, err := f.runtime.Restore(t.Context(), f.spec, last.dir)
			runtimetest.WantDoubt(t, err, newestLayer(last.dir), "changed, and shared")
		},
	} {
		g.write(inMemory, i<<20, 1<<20, 1+i)
		g.write(inFile, i<<20, 1<<20, 1+i)
		spoil()
		g.restart()
		before := last
		if last = g.snapshot(); i == 2 && last.shares(t, before, memoryFile) {
			t.Error("a damaged base was passed on")
		}
		f.restore(t, last).Stop()
	}
}

func testNoSharing(t *testing.T, f family) {
	mapped := func(g *modelled) os.FileInfo {
		memory := testkit.Must(g.guest.machine.OpenMemory(smallMiB))(t)
		defer memory.Close()
		return testkit.Must(memory.Mapped.Stat())(t)
	}
	parent := f.first(t)
	parent.write(inMemory, 0, 1<<20, 1)
	s := parent.snapshot()
	if !os.SameFile(mapped(parent), mapped(f.restore(t, s))) {
		t.Error("by default, a fork does not share its parent's base")
	}

	f.runtime = newRuntime(t, t.TempDir(), egress.Policy{})
	f.runtime.options.NoSharing = true
	a, b := f.restore(t, s), f.restore(t, s)
	if os.SameFile(mapped(a), mapped(b)) || os.SameFile(mapped(a), mapped(parent)) {
		t.Error("two guests map one file")
	}
	next := a.snapshot()
	wantIncremental(t, s, next, 0)
	f.restore(t, next)
}
