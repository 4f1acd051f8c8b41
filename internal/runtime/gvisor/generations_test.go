//go:build linux

package gvisor

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/runtimetest"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/scribble"
)

// scribbler is a guest, and what it should hold.
type scribbler struct {
	*runtimetest.Running
	model scribble.Model
}

func scribbleSpec(t *testing.T) runtime.Spec {
	root := t.TempDir()
	testkit.GoBuild(t, scribble.Package, filepath.Join(root, "app"))
	return runtime.Spec{Disk: writeDisk(t, root), App: guest.App{Args: []string{"/app"}}, Size: runtime.Size{MemoryMiB: 512, CPUs: 2, DiskGiB: 1}}
}

// change makes changes in both, and compares all that they hold.
func (s *scribbler) change(changes ...scribble.Change) {
	s.T.Helper()
	var sums scribble.Sums
	testkit.Check(s.T, json.Unmarshal([]byte(s.Must(http.MethodPost, "/", string(testkit.Must(json.Marshal(changes))(s.T)))), &sums))
	for _, c := range changes {
		s.model.Apply(c)
	}
	for region, got := range sums {
		if want := scribble.Sum(s.model[region]); len(got) == 0 || slices.ContainsFunc(got, func(sum uint32) bool { return sum != want }) {
			s.T.Fatalf("region %d reads as %x, and should be %x, after %+v\n%v", region, got, want, changes, s.Lines())
		}
	}
}

func (s *scribbler) guest() *Guest { return s.Guest.(*Guest) }

// saved is a snapshot, and what it should hold.
type saved struct {
	dir   string
	model scribble.Model
}

func (s *scribbler) save() saved {
	s.T.Helper()
	dir := s.T.TempDir()
	testkit.Check(s.T, s.guest().Snapshot(s.T.Context(), dir))
	testkit.Check(s.T, s.guest().Continue(s.T.Context()))
	s.Client.CloseIdleConnections()
	return saved{dir, s.model.Clone()}
}

// cutSnapshotShort gives up on a snapshot, at whichever step it has reached, and removes what it wrote.
func (s *scribbler) cutSnapshotShort(after time.Duration) {
	s.T.Helper()
	ctx, cancel := context.WithTimeout(s.T.Context(), after)
	defer cancel()
	dir := s.T.TempDir()
	_ = s.guest().Snapshot(ctx, dir) // it may have had time
	testkit.Check(s.T, s.guest().Continue(s.T.Context()))
	testkit.Check(s.T, os.RemoveAll(dir))
	s.Client.CloseIdleConnections()
}

func (s saved) restore(t *testing.T, rt *Runtime, spec runtime.Spec, asSpare bool) *scribbler {
	t.Helper()
	g := testkit.Must(rt.Restore(t.Context(), spec, s.dir))(t)
	if asSpare {
		testkit.Check(t, g.Freeze(t.Context()))
	}
	return &scribbler{runtimetest.Activate(t, g), s.model.Clone()}
}

// `make soak` sets SANDPIT_SOAK_FAMILIES, for many more seeds.
func TestGenerationsOfClonesKeepEveryByte(t *testing.T) {
	testkit.NeedGuests(t)
	spec := scribbleSpec(t)
	seeds, _ := strconv.Atoi(os.Getenv("SANDPIT_SOAK_FAMILIES"))
	for seed := range max(seeds, 2) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { runFamily(t, spec, rand.New(rand.NewPCG(uint64(seed), 0))) })
	}
}

func runFamily(t *testing.T, spec runtime.Spec, random *rand.Rand) {
	const steps, mostGuests, mostSnapshots = 40, 3, 3
	dir := t.TempDir()
	rt := newRuntime(t, dir, egress.Policy{})
	first := &scribbler{runtimetest.Start(t, rt, spec), scribble.New()}
	first.change(scribble.Fill(random)...)
	guests, snapshots := []*scribbler{first}, []saved{first.save()}
	for range steps {
		i := random.IntN(len(guests))
		switch random.IntN(9) {
		case 0, 1, 2: // the first half of a fork
			snapshots = append(snapshots, guests[i].save())
		case 3, 4: // the second
			guests = append(guests, snapshots[random.IntN(len(snapshots))].restore(t, rt, spec, random.IntN(2) == 0))
			i = len(guests) - 1
		case 5: // a suspend and a resume
			own := guests[i].save()
			guests[i].Stop()
			guests[i] = own.restore(t, rt, spec, false)
			testkit.Check(t, os.RemoveAll(own.dir))
		case 6: // a restart, perhaps with another setting
			rt = newRuntime(t, dir, egress.Policy{})
			rt.noSharing = random.IntN(4) == 0
			for _, s := range guests {
				s.guest().Detach()
				s.Running = runtimetest.Activate(t, testkit.Must(rt.Adopt(t.Context(), s.guest().ID()))(t))
			}
		case 7:
			guests[i].cutSnapshotShort(time.Duration(random.IntN(80)) * time.Millisecond)
		case 8:
			guests[i].change(scribble.Fill(random)[random.IntN(int(scribble.Forked))])
		}
		var changes []scribble.Change
		for range random.IntN(30) {
			changes = append(changes, scribble.Random(random))
		}
		guests[i].change(changes...)

		if len(guests) > mostGuests {
			old := random.IntN(len(guests))
			guests[old].change()
			guests[old].Stop()
			guests = slices.Delete(guests, old, old+1)
		}
		if len(snapshots) > mostSnapshots {
			old := random.IntN(len(snapshots))
			testkit.Check(t, os.RemoveAll(snapshots[old].dir))
			snapshots = slices.Delete(snapshots, old, old+1)
		}
	}
	for _, s := range snapshots {
		guests = append(guests, s.restore(t, rt, spec, false))
	}
	for _, s := range guests {
		s.change()
	}
}

// Past a limit on its mappings of shared pages, a process loses them all and takes them again in fewer pieces.
func TestAProcessWithVeryManyMappingsKeepsEveryByte(t *testing.T) {
	rt, random := newRuntime(t, t.TempDir(), egress.Policy{}), rand.New(rand.NewPCG(0, 0))
	spec := scribbleSpec(t)
	parent := &scribbler{runtimetest.Start(t, rt, spec), scribble.New()}
	parent.change(scribble.Fill(random)...)
	parent.save()
	var scattered []scribble.Change
	for offset := 0; offset < scribble.Sizes[scribble.DiskFile]; offset += 16 << 10 {
		scattered = append(scattered, scribble.Change{Kind: scribble.Store, Region: scribble.DiskFile, Offset: offset, Length: 8, Seed: random.Uint64()})
	}
	parent.change(scattered...)

	clone := parent.save().restore(t, rt, spec, false)
	before := clone.guest().layer().Bytes()
	clone.change(scribble.Change{Kind: scribble.Remap, Region: scribble.DiskFile, Length: 15})
	if copied := clone.guest().layer().Bytes() - before; copied < int64(scribble.Sizes[scribble.DiskFile])/2 {
		t.Errorf("it copied %d bytes, so it did not reach the limit", copied)
	}
	clone.change(scattered[:10]...)
}
