package engine_test

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/runtime/fake"
	"github.com/sandpit/sandpit/internal/testkit"
)

func (r *rig) fork(parent *engine.MicroVM, fork engine.Fork) []*engine.MicroVM {
	r.t.Helper()
	children, err := parent.Fork(r.t.Context(), fork)
	testkit.Check(r.t, err)
	return children
}

func TestForksOutliveTheirParentAndItsVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &fake.Runtime{}, 0)
		version := r.load(allHooks)
		parent := r.run(version, engine.Launch{})
		version.Retire()
		children := r.fork(parent, engine.Fork{Count: 2})
		r.after(time.Second, parent, engine.Running)
		testkit.Check(t, parent.Terminate())
		r.after(time.Second, children[0], engine.Running)
		r.after(0, children[1], engine.Running)
		r.wantHooks("run", "run", "run", "terminate")
		if _, err := parent.Fork(t.Context(), engine.Fork{Count: 1}); !errors.Is(err, engine.ErrTerminated) || r.unused != 0 {
			t.Errorf("a fork of the ended parent gave %v, and %d versions were let go", err, r.unused)
		}
	})
}

func TestForkOfASuspendedAppIsResumedFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &fake.Runtime{}, 0)
		parent := r.run(r.load(allHooks), engine.Launch{})
		testkit.Check(t, parent.Suspend())
		kept := r.fork(parent, engine.Fork{Count: 1, Suspended: true})[0]
		r.after(time.Second, r.fork(kept, engine.Fork{Count: 1})[0], engine.Running)
		r.after(0, parent, engine.Suspended)
		r.after(0, kept, engine.Suspended)
		r.wantHooks("run", "suspend", "resume", "run")
	})
}

func TestSuspendedForkOutlastsTheEngine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, j := newJournaledRig(t)
		kept := r.fork(r.run(r.load(allHooks), engine.Launch{}), engine.Fork{Count: 1, Suspended: true})[0]
		r.restart(j, func() {})
		kept = r.Get(kept.ID)
		testkit.Check(t, kept.Resume())
		r.after(time.Second, kept, engine.Running)
		r.wantHooks("run", "run")
	})
}

func TestForkMakesAllOrNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var free atomic.Int64
		free.Store(80 << 20) // two guests
		r := newRig(t, &fake.Runtime{}, 0, func(o *engine.Options) { o.FreeMemory = free.Load })
		parent := r.run(r.load(allHooks), engine.Launch{})
		if _, err := parent.Fork(t.Context(), engine.Fork{Count: 3}); !errors.Is(err, engine.ErrCapacity) || len(r.List()) != 1 {
			t.Errorf("got %v and %d MicroVMs", err, len(r.List()))
		}
		r.fork(parent, engine.Fork{Count: 2})
	})
}
