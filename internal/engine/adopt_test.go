package engine_test

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/fake"
	"github.com/sandpit/sandpit/internal/testkit"
)

type journal struct {
	mu      sync.Mutex
	records map[string]engine.Record
	refuses func(engine.Record) bool
}

func (j *journal) Put(records ...engine.Record) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.refuses != nil && slices.ContainsFunc(records, j.refuses) {
		return errors.New("the disk is full")
	}
	for _, record := range records {
		j.records[record.ID] = record
	}
	return nil
}

func (j *journal) Delete(id string) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	delete(j.records, id)
	return nil
}

func (j *journal) refuse(which func(engine.Record) bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.refuses = which
}

func (j *journal) all() []engine.Record {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Collect(maps.Values(j.records))
}

func newJournaledRig(t *testing.T) (*rig, *journal) {
	j := &journal{records: map[string]engine.Record{}}
	return newRig(t, &fake.Runtime{}, 0, func(o *engine.Options) { o.Journal = j }), j
}

// restart replaces the engine, after down has run with none. It returns the one MicroVM.
func (r *rig) restart(j *journal, down func()) *engine.MicroVM {
	r.t.Helper()
	image, err := r.build(allHooks)
	testkit.Check(r.t, err)
	records := j.all() // as a crash would leave them
	if _, ok := r.Detach(); !ok {
		r.t.Fatal("the engine cannot detach its guests")
	}
	down()
	r.Engine = engine.New(r.options)
	testkit.Check(r.t, r.Adopt(records, func(engine.Record) (*engine.Version, error) { return r.Load(image, func() {}) }, nil))
	return r.Get(records[0].ID)
}

func pause(d time.Duration) func() { return func() { time.Sleep(d) } }

func TestTimersOutlastTheEngine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, j := newJournaledRig(t)
		vm := r.run(r.load(allHooks), engine.Launch{Idle: &engine.IdlePolicy{MaxIdle: 100 * time.Second, MaxSuspended: 100 * time.Second}})
		r.after(55*time.Second, vm, engine.Running)
		vm.Touch()
		r.after(30*time.Second, vm, engine.Running)

		vm = r.restart(j, pause(20*time.Second))
		r.after(49*time.Second, vm, engine.Running) // never early
		r.after(12*time.Second, vm, engine.Suspended)
		vm = r.restart(j, pause(50*time.Second))
		r.after(48*time.Second, vm, engine.Suspended)
		r.after(2*time.Second, vm, engine.Terminated)
		r.wantHooks("run", "suspend")
	})
}

func TestLifetimeCountsTheTimeWithNoEngine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, j := newJournaledRig(t)
		r.after(time.Second, r.run(r.load(allHooks), engine.Launch{Lifetime: time.Minute}), engine.Running)
		r.wantReason(r.restart(j, pause(time.Hour)), "MicroVM exceeded maximum lifetime.")
		r.wantHooks("run", "terminate")
	})
}

func TestRebootLosesOnlyWhatWasRunning(t *testing.T) {
	for state, suspend := range map[engine.State]bool{engine.Terminated: false, engine.Running: true} {
		synctest.Test(t, func(t *testing.T) {
			r, j := newJournaledRig(t)
			vm := r.run(r.load(allHooks), engine.Launch{})
			if suspend {
				testkit.Check(t, vm.Suspend())
			}
			synctest.Wait()
			vm = r.restart(j, func() { testkit.Check(t, r.runtime.Cleanup(nil, nil)) })
			synctest.Wait() // the reason comes with TERMINATED
			if err := vm.Resume(); !suspend && (err == nil || !strings.Contains(vm.Status().Reason, "lost")) {
				t.Errorf("resuming a lost MicroVM gave %v, and it is %+v", err, vm.Status())
			}
			r.after(time.Second, vm, state)
		})
	}
}

func TestAFullDiskCostsNoSuspendedMicroVM(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, j := newJournaledRig(t)
		vm := r.run(r.load(allHooks), engine.Launch{})
		testkit.Check(t, vm.Suspend())
		r.after(time.Minute, vm, engine.Suspended)
		r.runtime.Inject(fake.At(fake.Fault{Err: syscall.ENOSPC}, fake.Restore))
		for range 5 {
			testkit.Check(t, vm.Resume())
			r.after(time.Second, vm, engine.Suspended)
		}
		r.runtime.Inject(nil)
		testkit.Check(t, vm.Resume())
		r.after(time.Second, vm, engine.Running)
		r.after(time.Second, r.restart(j, func() {}), engine.Running)
	})
}

func TestUnrecordedSuspendLeavesItRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, j := newJournaledRig(t)
		j.refuses = func(record engine.Record) bool { return record.Progress.Started && record.Progress.Guest == "" }
		vm := r.run(r.load(allHooks), engine.Launch{})
		testkit.Check(t, vm.Suspend())
		r.after(time.Second, vm, engine.Running)
		r.wantHooks("run", "suspend", "resume")
		if r.options.Snapshots.Suspended(vm.ID).Exists() {
			t.Error("its snapshot was left")
		}
	})
}

func TestUnrecordedLaunchIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, j := newJournaledRig(t)
		j.refuses = func(engine.Record) bool { return true }
		if _, err := r.Launch(r.load(allHooks), engine.Launch{}); err == nil || len(r.List()) > 0 {
			t.Errorf("got %v and %d MicroVMs", err, len(r.List()))
		}
	})
}

func TestFailedRestoreKeepsTheSnapshotUnlessItIsDamaged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := newJournaledRig(t)
		vm := r.run(r.load(allHooks), engine.Launch{})
		for _, step := range []struct {
			failure error
			want    engine.State
		}{{errors.New("too many open files"), engine.Suspended}, {nil, engine.Running}, {runtime.ErrDamaged, engine.Terminated}} {
			testkit.Check(t, vm.Suspend())
			r.after(time.Minute, vm, engine.Suspended)
			r.runtime.Inject(fake.At(fake.Fault{Err: step.failure}, fake.Restore))
			testkit.Check(t, vm.Resume())
			r.after(time.Second, vm, step.want)
		}
		r.wantReason(vm, "The snapshot was damaged on disk, and was not restored.")
	})
}

func TestAdmissionCountsGuestsOnTheirWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var free atomic.Int64
		free.Store(80 << 20) // two guests
		r := newRig(t, &fake.Runtime{Delay: time.Second}, 0, func(o *engine.Options) { o.FreeMemory = free.Load })
		version := r.load(allHooks)
		first, second := r.run(version, engine.Launch{}), r.run(version, engine.Launch{})
		if _, err := r.Launch(version, engine.Launch{}); !errors.Is(err, engine.ErrCapacity) {
			t.Errorf("a third launch gave %v", err)
		}
		testkit.Check(t, first.Suspend())
		r.after(time.Minute, second, engine.Running)
		r.run(version, engine.Launch{}) // the gauge has the others by now

		free.Store(0)
		if err := first.Resume(); !errors.Is(err, engine.ErrCapacity) {
			t.Errorf("a resume on a full machine gave %v", err)
		}
		r.after(time.Minute, first, engine.Suspended)
	})
}

// A runtime whose guests cannot be adopted stores a running MicroVM with no guest.
func TestARecordThatThisEngineWouldNotStoreCanBeTerminated(t *testing.T) {
	for _, state := range []engine.State{engine.Running, "UNKNOWN"} {
		synctest.Test(t, func(t *testing.T) {
			r, j := newJournaledRig(t)
			j.records["id"] = engine.Record{ID: "id", StartedAt: time.Now(), Status: engine.Status{State: state}, Progress: engine.StoredProgress{Started: true}}
			vm := r.restart(j, func() {})
			r.after(time.Second, vm, engine.Suspended)
			testkit.Check(t, vm.Terminate())
			r.wantReason(vm, "Success.")
		})
	}
}

func TestAGuestIsAdoptedWhateverStateItsRecordHas(t *testing.T) {
	for _, state := range []engine.State{engine.Pending, engine.Suspended, "UNKNOWN"} {
		synctest.Test(t, func(t *testing.T) {
			r, j := newJournaledRig(t)
			vm := r.run(r.load(allHooks), engine.Launch{})
			r.after(time.Second, vm, engine.Running)
			record := j.all()[0]
			record.Status.State = state
			testkit.Check(t, j.Put(record))
			r.after(time.Second, r.restart(j, func() {}), engine.Running)
			r.wantHooks("run")
		})
	}
}
