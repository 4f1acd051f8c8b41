//go:build linux

package gvisor

import (
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/runtime/runtimetest"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/scribble"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// sharingScribbler has filled its regions, and shares them with its snapshot in dir.
func sharingScribbler(t *testing.T, dir string, last ...scribble.Change) *scribbler {
	s := &scribbler{runtimetest.Start(t, newRuntime(t, filepath.Join(dir, "runtime"), egress.Policy{}), scribbleSpec(t)), scribble.New()}
	s.change(append(scribble.Fill(rand.New(rand.NewPCG(0, 0))), last...)...)
	snapshotAndContinue(t, s.Running, filepath.Join(dir, "first"))
	return s
}

func TestChangingASharedFileOnAFullDiskFailsAndLosesNothing(t *testing.T) {
	disk := testkit.SmallDisk(t, 256)
	s := sharingScribbler(t, disk)
	filler := filepath.Join(disk, "filler")
	if os.WriteFile(filler, make([]byte, 256<<20), 0o600) == nil {
		t.Fatal("the disk is not full")
	}
	for _, path := range []string{"/write", "/truncate"} {
		testkit.Contains(t, s.Must(http.MethodPost, path, ""), "no space left on device")
	}
	testkit.Check(t, os.Remove(filler))
	s.change()
}

func TestAProcessWithAChildWritesLittleMoreThanItChanged(t *testing.T) {
	dir := t.TempDir()
	s := sharingScribbler(t, dir, scribble.Change{Kind: scribble.Fork})
	before := testkit.Must(fsutil.Size(dir))(t)
	var changes []scribble.Change
	for offset := 0; offset < scribble.Sizes[scribble.Private]; offset += 2 << 20 {
		changes = append(changes, scribble.Change{Kind: scribble.Store, Region: scribble.Private, Offset: offset, Length: 8, Seed: 1})
	}
	s.change(changes...)
	snapshotAndContinue(t, s.Running, filepath.Join(dir, "second"))
	if written := testkit.Must(fsutil.Size(dir))(t) - before; written > 8<<20 {
		t.Errorf("%d small writes added %d MiB", len(changes), written>>20)
	}
}

func TestAGuestLetsGoOfALayerThatWasCompacted(t *testing.T) {
	dir := t.TempDir()
	s := sharingScribbler(t, dir)
	for _, region := range []scribble.Region{scribble.Private, scribble.DiskFile} {
		// Reading it back now would take new pages, perhaps in the old places, and those count as live for one more snapshot.
		discard := scribble.Change{Kind: scribble.Discard, Region: region, Length: scribble.Sizes[region]}
		s.Must(http.MethodPost, "/apply", string(testkit.Must(json.Marshal([]scribble.Change{discard}))(t)))
		s.model.Apply(discard)
	}
	snapshotAndContinue(t, s.Running, filepath.Join(dir, "second"))
	if held := holdings(t, s.guest(), filepath.Join(dir, "first")); slices.ContainsFunc(held, func(h holding) bool { return strings.Contains(h.what, "/fd/") }) {
		t.Errorf("it still holds %v", held)
	}
	s.change()
}
