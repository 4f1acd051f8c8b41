package engine_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/fake"
	"github.com/sandpit/sandpit/internal/testkit"
)

// runKept launches a MicroVM that is kept for an hour after its app's exit, and would be terminated after an idle minute.
func (r *rig) runKept() *engine.MicroVM {
	r.runtime.Commands = func(time.Duration) guest.CommandReply { return guest.CommandReply{} }
	vm := r.run(r.load(allHooks), engine.Launch{KeepAfterExit: time.Hour, Idle: &engine.IdlePolicy{MaxIdle: time.Minute}})
	r.after(2*time.Second, vm, engine.Running)
	return vm
}

func TestAMicroVMIsKeptAfterItsAppExits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &fake.Runtime{}, 0)
		vm := r.runKept()
		r.runtime.Alive()[0].ExitApp(3)
		r.after(59*time.Minute, vm, engine.Running)
		testkit.Contains(t, vm.Status().Reason, "The app exited with code 3")
		if _, err := vm.Dial(t.Context(), 8080); !errors.Is(err, runtime.ErrRefused) {
			t.Errorf("its endpoint gave %v", err)
		}
		if _, err := vm.Fork(t.Context(), engine.Fork{Count: 1}); err == nil {
			t.Error("it was forked")
		}
		r.after(time.Minute, vm, engine.Terminated)
		r.wantReason(vm, "Container Stopped with Exit Code: 3")
		r.wantHooks("run")
	})
}

func TestAnAppThatHasExitedGetsNoHooks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &fake.Runtime{Answer: func(ctx context.Context, g *fake.Guest, name string) int {
			if name == "run" {
				g.ExitApp(1)
			}
			return hangOn("run")(ctx, g, name)
		}}, 0)
		vm := r.runKept()
		testkit.Check(t, vm.Suspend())
		r.after(time.Minute, vm, engine.Suspended)
		testkit.Check(t, vm.Resume())
		r.after(time.Second, vm, engine.Running)
		testkit.Check(t, vm.Terminate())
		r.wantReason(vm, "Success.")
		r.wantHooks("run")
	})
}

func TestTheTimeAfterAnExitOutlastsTheEngine(t *testing.T) {
	for _, when := range []string{"running", "suspended", "exits meanwhile"} {
		t.Run(when, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, j := newJournaledRig(t)
				vm, state, left := r.runKept(), engine.Running, 30*time.Minute
				g, down := r.runtime.Alive()[0], pause(30*time.Minute)
				if when == "exits meanwhile" {
					down, left = func() { g.ExitApp(3) }, time.Hour
				} else {
					g.ExitApp(3)
				}
				if when == "suspended" {
					r.after(0, vm, state)
					testkit.Check(t, vm.Suspend())
					state = engine.Suspended
				}
				r.after(0, vm, state)
				vm = r.restart(j, down)
				r.after(left-time.Second, vm, state)
				testkit.Contains(t, vm.Status().Reason, "code 3")
				r.after(2*time.Second, vm, engine.Terminated)
				r.wantReason(vm, "Container Stopped with Exit Code: 3")
			})
		})
	}
}

func TestACopyDropsItsParentsLaunchSettings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &fake.Runtime{}, 0)
		child := testkit.Must(r.runKept().Fork(t.Context(), engine.Fork{Count: 1}))(t)[0]
		r.after(time.Second, child, engine.Running)
		if got := r.runtime.Alive()[1].State().Launches; !slices.Equal(got, []guest.Launch{{}}) {
			t.Errorf("its guest was told %+v", got)
		}
	})
}

func TestALaunchFailsIfItsSettingsCannotBeHonoured(t *testing.T) {
	secret := rules.Rules{Secrets: []rules.Secret{{Host: "a.example", Header: "X-Key", Value: "k"}}}
	for want, launch := range map[string]engine.Launch{
		"an earlier sandpit built its image": {KeepAfterExit: time.Hour},
		"secrets cannot be set":              {Private: engine.Private{Egress: secret}}, // the rig has no CA
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, &fake.Runtime{}, 0)
			r.runtime.Inject(func(call fake.Call, _ *fake.Guest) (fault fake.Fault) {
				if call == fake.ApplyLaunch {
					fault.Err = guest.OldInit("do that")
				}
				return fault
			})
			vm := r.run(r.load(allHooks), launch)
			<-vm.Done()
			testkit.Contains(t, vm.Status().Reason, want)
			r.wantHooks()
		})
	}
}
