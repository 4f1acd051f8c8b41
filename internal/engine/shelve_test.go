package engine_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/fake"
	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/testkit"
)

var keptLaunch = engine.Launch{Name: "work", Lifetime: time.Hour, SuspendAtDeadline: true, MaxSuspended: 24 * time.Hour}

// A shelf is a rig with one running workspace, as `dev` has it.
type shelf struct {
	*rig
	journal *journal
	vm      *engine.MicroVM
	// refused is the hook that the app answers with 500.
	refused atomic.Value
}

func onShelf(t *testing.T, name string, test func(*testing.T, *shelf)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			s := &shelf{journal: &journal{records: map[string]engine.Record{}}}
			rt := &fake.Runtime{Answer: func(_ context.Context, _ *fake.Guest, hook string) int {
				if s.refused.Load() == hook {
					return 500
				}
				return 200
			}}
			s.rig = newRig(t, rt, 0, func(o *engine.Options) {
				o.Journal, o.Snapshots.Temporary = s.journal, &snapshot.Store{Dir: t.TempDir()}
			})
			s.vm = s.run(s.load(allHooks), keptLaunch)
			s.after(time.Minute, s.vm, engine.Running)
			test(t, s)
		})
	})
}

// reopen starts the next engine, after some time with none.
func (s *shelf) reopen(down time.Duration) {
	s.t.Helper()
	time.Sleep(down)
	s.Engine = engine.New(s.options)
	image := testkit.Must(s.build(allHooks))(s.t)
	testkit.Check(s.t, s.Adopt(s.journal.all(), func(engine.Record) (*engine.Version, error) { return s.Load(image, func() {}) }, nil))
	s.Wake()
	s.vm = s.Get(s.vm.ID)
}

func (s *shelf) wantGuests(want int) {
	s.t.Helper()
	if got := len(s.runtime.Alive()); got != want {
		s.t.Fatalf("there are %d guests, want %d", got, want)
	}
}

func TestShelve(t *testing.T) {
	onShelf(t, "named MicroVMs come back as they were, and the rest end", func(t *testing.T, s *shelf) {
		asleep, unnamed := s.run(s.vm.Version, engine.Launch{Name: "asleep"}), s.run(s.vm.Version, engine.Launch{})
		testkit.Check(t, errors.Join(asleep.Suspend(), unnamed.Suspend()))
		s.after(time.Second, asleep, engine.Suspended)
		if !s.options.Snapshots.Temporary.Suspended(unnamed.ID).Exists() {
			t.Error("the snapshot of a MicroVM with no name is not temporary")
		}
		deadline := s.vm.Deadline()
		if terminated := s.Shelve(t.Context()); terminated != 1 {
			t.Errorf("%d were terminated, want 1", terminated)
		}
		s.wantGuests(0)
		s.reopen(time.Minute)
		s.after(time.Second, s.vm, engine.Running)
		s.after(0, s.Get(asleep.ID), engine.Suspended)
		if !s.vm.Deadline().Equal(deadline) {
			t.Errorf("a restart moved the deadline from %s to %s", deadline, s.vm.Deadline())
		}
	})
	onShelf(t, "one whose deadline has passed stays suspended", func(t *testing.T, s *shelf) {
		s.Shelve(t.Context())
		s.reopen(2 * time.Hour)
		s.after(time.Second, s.vm, engine.Suspended)
		s.wantHooks("run", "suspend")
		testkit.Check(t, s.vm.Resume())
		s.after(59*time.Minute, s.vm, engine.Running)
	})
	onShelf(t, "one that is still starting is kept too", func(t *testing.T, s *shelf) {
		s.runtime.Delay = time.Second
		s.vm = s.run(s.vm.Version, engine.Launch{Name: "late"})
		s.Shelve(t.Context())
		s.wantGuests(0)
		s.reopen(0)
		s.after(time.Minute, s.vm, engine.Running)
	})
	onShelf(t, "a failed hook ends nothing", func(t *testing.T, s *shelf) {
		s.refused.Store("suspend")
		s.Shelve(t.Context())
		s.wantGuests(0)
		s.refused.Store("resume")
		s.reopen(0)
		s.after(time.Second, s.vm, engine.Suspended)
		testkit.Contains(t, s.vm.Status().Reason, "could not be resumed")
		s.refused.Store("")
		testkit.Check(t, s.vm.Resume())
		s.after(time.Second, s.vm, engine.Running)
	})
	for name, fill := range map[string]func(*shelf){
		"the snapshot": func(s *shelf) { s.runtime.Inject(fake.At(fake.Fault{Err: syscall.ENOSPC}, fake.Snapshot)) },
		"the record":   func(s *shelf) { s.journal.refuses = func(engine.Record) bool { return true } },
		"a guest that then hangs": func(s *shelf) {
			s.runtime.Inject(fake.At(fake.Fault{Err: syscall.ENOSPC}, fake.Snapshot, fake.Continue))
		},
	} {
		onShelf(t, "with no room for "+name+" it runs on, and is adopted", func(t *testing.T, s *shelf) {
			guest := s.runtime.Alive()[0]
			fill(s)
			s.Shelve(t.Context())
			s.runtime.Inject(nil)
			s.journal.refuses = nil
			if !slices.Contains(s.runtime.Alive(), guest) {
				t.Fatal("its guest was stopped")
			}
			s.reopen(0)
			time.Sleep(time.Second)
			testkit.Check(t, s.vm.Resume())
			s.after(time.Second, s.vm, engine.Running)
		})
	}
}

func TestRollBack(t *testing.T) {
	// keepPrevious does what the journal of `dev` does at a resume.
	keepPrevious := func(s *shelf) {
		testkit.Check(s.t, s.vm.Suspend())
		s.after(time.Second, s.vm, engine.Suspended)
		store := s.options.Snapshots
		testkit.Check(s.t, errors.Join(store.Suspended(s.vm.ID).LinkTo(store.Previous(s.vm.ID)), s.vm.Resume()))
		s.after(time.Second, s.vm, engine.Running)
	}
	killed := runtime.Exit{Err: errors.New("killed")}
	for name, lose := range map[string]func(*shelf){
		"while it runs": func(s *shelf) { s.runtime.Alive()[0].End(killed) },
		"during the stop": func(s *shelf) {
			s.runtime.Inject(func(call fake.Call, g *fake.Guest) fake.Fault {
				if call != fake.Snapshot {
					return fake.Fault{}
				}
				go g.End(killed)
				return fake.Fault{Err: runtime.ErrCut}
			})
			s.Shelve(s.t.Context())
			s.runtime.Inject(nil)
			testkit.Contains(s.t, s.vm.Status().Reason, "has gone back")
			s.reopen(0)
		},
		"in a power cut": func(s *shelf) {
			s.Detach()
			s.runtime.Alive()[0].Stop()
			s.reopen(0)
		},
	} {
		onShelf(t, "a guest that is lost "+name, func(t *testing.T, s *shelf) {
			keepPrevious(s)
			lose(s)
			s.after(time.Second, s.vm, engine.Suspended)
			if name != "during the stop" {
				testkit.Contains(t, s.vm.Status().Reason, "has gone back")
			}
			testkit.Check(t, s.vm.Resume())
			s.after(time.Second, s.vm, engine.Running)
			s.wantGuests(1)
		})
	}
	onShelf(t, "the app's own exit is not undone", func(_ *testing.T, s *shelf) {
		keepPrevious(s)
		s.runtime.Alive()[0].End(runtime.Exit{Code: 3})
		s.wantReason(s.vm, "Container Stopped with Exit Code: 3")
	})
}
