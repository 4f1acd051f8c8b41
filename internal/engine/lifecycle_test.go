package engine_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/fake"
	"github.com/sandpit/sandpit/internal/testkit"
)

const (
	checkLogs = " Please check your hook endpoint and application logs for more details."
	lifetime  = "MicroVM exceeded maximum lifetime."
)

func TestStatesOfALife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &fake.Runtime{Delay: time.Second}, 0)
		vm := r.run(r.load(allHooks), engine.Launch{})
		r.after(0, vm, engine.Pending)
		r.after(time.Second, vm, engine.Running)
		testkit.Check(t, errors.Join(vm.Resume(), vm.Suspend()))
		r.after(0, vm, engine.Suspending)
		r.after(time.Minute, vm, engine.Suspended)
		if alive := len(r.runtime.Alive()); alive != 0 || !errors.Is(vm.Admit(t.Context()), engine.ErrNotRunning) {
			t.Errorf("while suspended it has %d guests, or takes traffic", alive)
		}
		testkit.Check(t, errors.Join(vm.Suspend(), vm.Resume()))
		r.after(0, vm, engine.Pending)
		r.after(time.Second, vm, engine.Running)
		testkit.Check(t, vm.Terminate())
		r.wantReason(vm, "Success.")
		r.wantHooks("run", "suspend", "resume", "terminate")
		if !errors.Is(vm.Suspend(), engine.ErrTerminated) || !errors.Is(vm.Resume(), engine.ErrTerminated) {
			t.Error("a terminated MicroVM took a change")
		}
	})
}

func TestCallsDuringATransitionApplyAfterIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &fake.Runtime{Delay: time.Second}, 0)
		vm := r.run(r.load(allHooks), engine.Launch{})
		testkit.Check(t, vm.Suspend())
		r.after(time.Second, vm, engine.Suspending)
		testkit.Check(t, vm.Resume())
		testkit.Check(t, vm.Admit(t.Context()))
		r.wantHooks("run", "suspend", "resume")
	})
}

func TestTerminateHookComesOnlyFromRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &fake.Runtime{Delay: time.Second}, 0)
		version := r.load(allHooks)
		pending, suspended := r.run(version, engine.Launch{}), r.run(version, engine.Launch{})
		testkit.Check(t, pending.Terminate())
		testkit.Check(t, suspended.Suspend())
		r.after(time.Minute, suspended, engine.Suspended)
		testkit.Check(t, suspended.Terminate())
		r.wantReason(pending, "Success.")
		r.wantReason(suspended, "Success.")
		r.wantHooks("run", "suspend")
	})
}

func TestFailedHooks(t *testing.T) {
	status := func(hook string, code int) func(context.Context, *fake.Guest, string) int {
		return func(_ context.Context, _ *fake.Guest, name string) int {
			if name == hook {
				return code
			}
			return 204
		}
	}
	tests := map[string]*fake.Runtime{
		"Run lifecycle hook returned HTTP status 503." + checkLogs:    {Answer: status("run", 503)},
		"Suspend lifecycle hook timed out." + checkLogs:               {Answer: hangOn("suspend")},
		"Resume lifecycle hook returned HTTP status 302." + checkLogs: {Answer: status("resume", 302)},
		"Success.": {Answer: hangOn("terminate")},
		"Container Stopped with Exit Code: 9": {Answer: func(_ context.Context, g *fake.Guest, name string) int {
			if name == "run" {
				g.End(runtime.Exit{Code: 9})
			}
			return 200
		}},
	}
	for reason, rt := range tests {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, rt, 1)
			vm := r.run(r.load(allHooks), engine.Launch{})
			for _, step := range []func() error{vm.Suspend, vm.Resume} {
				_ = step()
				time.Sleep(time.Minute)
			}
			testkit.Check(t, vm.Terminate())
			r.wantReason(vm, reason)
		})
	}
}

func TestFailedSuspendLeavesItRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &fake.Runtime{}, 0)
		vm := r.run(r.load(allHooks), engine.Launch{})
		r.runtime.Inject(fake.At(fake.Fault{Err: errors.New("no space left")}, fake.Snapshot))
		testkit.Check(t, vm.Suspend())
		r.after(time.Minute, vm, engine.Running)
		r.wantHooks("run", "suspend", "resume")
		if last := r.events[len(r.events)-1]; last.Kind != engine.EventTrouble || !strings.Contains(last.Err.Error(), "no space left") {
			t.Errorf("the last event is %+v", last)
		}
	})
}

func TestLostKernelIsAPlatformFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &fake.Runtime{}, 0)
		vm := r.run(r.load(allHooks), engine.Launch{})
		r.after(0, vm, engine.Running)
		r.runtime.Alive()[0].End(runtime.Exit{Err: errors.New("killed")})
		r.wantReason(vm, "Internal service error.")
	})
}

func TestIdlePolicy(t *testing.T) {
	policy := func(suspended time.Duration, autoResume bool) engine.Launch {
		return engine.Launch{Idle: &engine.IdlePolicy{MaxIdle: time.Minute, MaxSuspended: suspended, AutoResume: autoResume}}
	}
	for name, test := range map[string]func(*rig, *engine.Version){
		"suspends, then terminates": func(r *rig, v *engine.Version) {
			vm := r.run(v, policy(5*time.Minute, false))
			r.after(40*time.Second, vm, engine.Running)
			vm.Touch()
			r.after(59*time.Second, vm, engine.Running)
			r.after(time.Second, vm, engine.Suspended)
			r.after(299*time.Second, vm, engine.Suspended)
			r.after(time.Second, vm, engine.Terminated)
			r.wantReason(vm, lifetime)
		},
		"zero terminates instead": func(r *rig, v *engine.Version) {
			r.after(time.Minute, r.run(v, policy(0, true)), engine.Terminated)
			r.wantHooks("run", "terminate")
		},
		"an unanswered request is activity": func(r *rig, v *engine.Version) {
			vm := r.run(v, policy(time.Hour, false))
			answered := vm.KeepAwake()
			r.after(10*time.Minute+time.Second, vm, engine.Running)
			answered()
			r.after(59*time.Second, vm, engine.Running)
			r.after(time.Second, vm, engine.Suspended)
		},
		"traffic wakes it and restarts the clock": func(r *rig, v *engine.Version) {
			vm := r.run(v, policy(time.Minute, true))
			r.after(119*time.Second, vm, engine.Suspended)
			testkit.Check(r.t, vm.Admit(r.t.Context()))
			r.after(59*time.Second, vm, engine.Running)
		},
		"a suspend by the API has only the 8 hours": func(r *rig, v *engine.Version) {
			vm := r.run(v, policy(time.Minute, false))
			testkit.Check(r.t, vm.Suspend())
			r.after(8*time.Hour-time.Second, vm, engine.Suspended)
			r.after(time.Second, vm, engine.Terminated)
			r.wantReason(vm, lifetime)
		},
		"no policy, no suspension": func(r *rig, v *engine.Version) {
			vm := r.run(v, engine.Launch{Lifetime: time.Hour})
			r.after(time.Hour-time.Second, vm, engine.Running)
			r.wantReason(vm, lifetime)
			r.wantHooks("run", "terminate")
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, &fake.Runtime{}, 0)
				test(r, r.load(allHooks))
			})
		})
	}
}

func TestSnapshotMomentWithoutReadyHook(t *testing.T) {
	const s, ms = time.Second, time.Millisecond
	app := func(busyUntil, listensFrom time.Duration, port uint16) func(time.Duration) guest.Activity {
		return func(age time.Duration) guest.Activity {
			activity := guest.Activity{Work: uint64(min(age, busyUntil))}
			if age >= listensFrom {
				activity.Ports = []uint16{port}
			}
			return activity
		}
	}
	for name, tt := range map[string]struct {
		activity         func(time.Duration) guest.Activity
		earliest, latest time.Duration
		midStartup       bool
	}{
		"listens after working":  {app(5*s, 5*s, 8080), 5 * s, 5*s + 100*ms, false},
		"listens on other port":  {app(0, 0, 3000), 100 * ms, s, false},
		"listens and keeps busy": {app(time.Hour, s, 8080), 2 * s, 4 * s, false},
		"never listens":          {app(s, time.Hour, 0), 2 * s, 4 * s, true},
		"only ever works":        {app(time.Hour, time.Hour, 0), 10 * s, 16 * s, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, &fake.Runtime{Activity: tt.activity}, 0)
			started := time.Now()
			image, err := r.build(imageWith())
			if took := time.Since(started); err != nil || took < tt.earliest || took > tt.latest || image.MidStartup != tt.midStartup {
				t.Errorf("%s: got %+v, %v, after %s on the test's clock", name, image, err, took)
			}
			r.wantHooks()
		})
	}
}

func TestReadyHookIsRetriedUntilItsTimeout(t *testing.T) {
	for status, want := range map[int]string{
		503: "Ready hook invocation timed out after PT1M\nThe app kept answering 503",
		404: "Ready hook check failed: the application returned a client error (HTTP 4xx) response",
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, &fake.Runtime{Answer: func(context.Context, *fake.Guest, string) int { return status }}, 0)
			if _, err := r.build(allHooks); err == nil || !strings.HasPrefix(err.Error(), want) {
				t.Errorf("status %d: got %v", status, err)
			}
		})
	}
}

func TestSpares(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &fake.Runtime{Delay: time.Second}, 2)
		version := r.load(allHooks)
		time.Sleep(time.Minute)
		spares := r.runtime.Alive()
		for _, spare := range spares {
			if state := spare.State(); len(spares) != 2 || !state.Frozen || state.Active || len(state.Requests) > 0 {
				t.Fatalf("one of %d spares is %+v", len(spares), state)
			}
		}

		spares[0].End(runtime.Exit{Err: errors.New("killed")})
		vm := r.run(version, engine.Launch{})
		r.after(0, vm, engine.Running) // in no time, so with no restore
		if got := spares[1].State().Requests; !slices.Equal(got, []string{"run"}) {
			t.Errorf("the living spare got %v", got)
		}
		time.Sleep(time.Minute)
		if alive := len(r.runtime.Alive()); alive != 3 {
			t.Errorf("%d guests are alive, want the MicroVM and two new spares", alive)
		}

		version.Retire()
		testkit.Check(t, errors.Join(vm.Suspend(), vm.Resume()))
		r.after(time.Minute, vm, engine.Running)
		if _, err := r.Launch(version, engine.Launch{}); !errors.Is(err, engine.ErrRetired) || len(r.runtime.Alive()) != 1 || r.unused != 0 {
			t.Errorf("once retired: %v, %d guests, let go %d times", err, len(r.runtime.Alive()), r.unused)
		}
		testkit.Check(t, vm.Terminate())
		r.after(0, vm, engine.Terminated)
		if r.unused != 1 {
			t.Errorf("the version was let go %d times", r.unused)
		}
	})
}

func TestRandomConcurrentCallsKeepHooksInOrder(t *testing.T) {
	for seed := range uint64(200) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, &fake.Runtime{Delay: 20 * time.Millisecond}, 1)
			vm := r.run(r.load(allHooks), engine.Launch{Idle: &engine.IdlePolicy{MaxIdle: 90 * time.Millisecond, MaxSuspended: time.Second, AutoResume: true}})
			var callers sync.WaitGroup
			for caller := range uint64(4) {
				random := rand.New(rand.NewPCG(seed, caller))
				callers.Go(func() {
					for range 25 {
						time.Sleep(time.Duration(random.IntN(8)) * 20 * time.Millisecond)
						calls := []func() error{vm.Suspend, vm.Resume, func() error { return vm.Admit(t.Context()) }}
						if random.IntN(150) == 0 {
							testkit.Check(t, vm.Terminate())
						} else if err := calls[random.IntN(3)](); err != nil && !errors.Is(err, engine.ErrTerminated) && !errors.Is(err, engine.ErrNotRunning) {
							t.Errorf("seed %d: %v", seed, err)
						}
					}
				})
			}
			callers.Wait()
			testkit.Check(t, vm.Terminate())
			<-vm.Done()
			synctest.Wait()

			order := strings.TrimPrefix(strings.ReplaceAll(strings.Join(r.hooks, " "), " suspend resume", ""), "run")
			if !slices.Contains([]string{"", " suspend", " terminate"}, order) || vm.Status().Reason == "Internal service error." {
				t.Errorf("seed %d: %v, ending with %q", seed, r.hooks, vm.Status().Reason)
			}
		})
	}
}
