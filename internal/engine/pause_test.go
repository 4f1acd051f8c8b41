package engine_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/fake"
	"github.com/sandpit/sandpit/internal/testkit"
)

// pausingRuntime has no snapshots, as Docker has none. It pauses with the fake's Standby, and unpauses with its Continue.
type pausingRuntime struct{ runtime.Runtime }

func (r pausingRuntime) Start(ctx context.Context, spec runtime.Spec) (runtime.Guest, error) {
	g, err := r.Runtime.Start(ctx, spec)
	if err != nil {
		return nil, err
	}
	return pausingGuest{g}, nil
}

type pausingGuest struct{ runtime.Guest }

func (g pausingGuest) Pause(ctx context.Context) error   { return g.Guest.(*fake.Guest).Standby(ctx) }
func (g pausingGuest) Unpause(ctx context.Context) error { return g.Guest.(*fake.Guest).Continue(ctx) }

func TestWithoutSnapshotsASuspendPausesTheGuest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &fake.Runtime{}, 0, func(o *engine.Options) { o.Runtime = pausingRuntime{o.Runtime} })
		vm := r.run(r.load(allHooks), engine.Launch{})
		for _, step := range []struct {
			call    func() error
			failing fake.Call
			want    engine.State
		}{
			{vm.Suspend, fake.Standby, engine.Running},
			{vm.Suspend, "", engine.Suspended},
			{vm.Resume, fake.Continue, engine.Suspended},
			{vm.Resume, "", engine.Running},
		} {
			r.runtime.Inject(fake.At(fake.Fault{Err: errors.New("the daemon is busy")}, step.failing))
			testkit.Check(t, step.call())
			r.after(time.Minute, vm, step.want)
			if alive := r.runtime.Alive(); len(alive) != 1 || alive[0].State().Frozen != (step.want == engine.Suspended) {
				t.Fatalf("while it is %s, it does not have one guest in that state", step.want)
			}
		}
		r.wantHooks("run", "suspend", "resume", "suspend", "resume")
		if _, err := vm.Fork(t.Context(), engine.Fork{Count: 1}); !errors.Is(err, engine.ErrNoSnapshots) {
			t.Errorf("a fork gave %v", err)
		}
	})
}
