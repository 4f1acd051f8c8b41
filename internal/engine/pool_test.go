package engine_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/fake"
	"github.com/sandpit/sandpit/internal/testkit"
)

func (r *rig) wantFrozen(after time.Duration, want int) {
	r.t.Helper()
	time.Sleep(after)
	synctest.Wait()
	frozen := 0
	for _, g := range r.runtime.Alive() {
		if g.State().Frozen {
			frozen++
		}
	}
	if frozen != want {
		r.t.Fatalf("%d guests are frozen, want %d", frozen, want)
	}
}

func TestPoolFollowsDemandWithinItsBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &fake.Runtime{Delay: 100 * time.Millisecond}, 5)
		version := r.load(allHooks)
		burst := func(n int) {
			for range n {
				r.run(version, engine.Launch{})
			}
		}
		r.wantFrozen(10*time.Second, 5)
		burst(12)
		r.wantFrozen(90*time.Millisecond, 0) // none is made while launches wait
		r.wantFrozen(10*time.Second, 12)
		burst(1)
		r.wantFrozen(10*time.Second, 12)
		r.wantFrozen(2*time.Minute, 5)
		burst(100)
		r.wantFrozen(30*time.Second, 31) // at a little over 32 MiB each
	})
}

// The pool is refilled by another goroutine, which must not count the spares before the launch has taken one.
func TestEveryTakenSpareIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &fake.Runtime{}, 1)
		version := r.load(imageWith())
		for range 1000 {
			vm := r.run(version, engine.Launch{})
			r.wantFrozen(2*time.Second, 1)
			testkit.Check(t, vm.Terminate())
		}
	})
}

func TestQuickResumeNeedsNoRestore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &fake.Runtime{}, 0)
		vm := r.run(r.load(allHooks), engine.Launch{})
		suspend := func() {
			testkit.Check(t, vm.Suspend())
			r.after(time.Second, vm, engine.Suspended)
		}
		resume := func() {
			testkit.Check(t, vm.Resume())
			r.after(time.Second, vm, engine.Running)
		}
		suspend()
		r.runtime.Inject(fake.At(fake.Fault{Err: errors.New("it was restored")}, fake.Restore))
		resume()

		suspend()
		r.runtime.Inject(nil)
		r.runtime.Alive()[0].End(runtime.Exit{Err: errors.New("killed")})
		resume()

		suspend()
		r.wantFrozen(0, 1)
		r.wantFrozen(time.Minute, 0)
		resume()
		r.wantHooks("run", "suspend", "resume", "suspend", "resume", "suspend", "resume")
	})
}
