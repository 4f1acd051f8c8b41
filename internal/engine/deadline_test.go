package engine_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/runtime/fake"
	"github.com/sandpit/sandpit/internal/testkit"
)

const day = 24 * time.Hour

var workspace = engine.Launch{Lifetime: time.Hour, SuspendAtDeadline: true, MaxSuspended: 30 * day}

func TestADeadlineMovesBothWaysAndOutlastsTheEngine(t *testing.T) {
	for _, moved := range []time.Duration{10 * time.Minute, 5 * time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			r, j := newJournaledRig(t)
			version := r.load(allHooks)
			vm := r.run(version, engine.Launch{Lifetime: time.Hour})
			r.after(time.Second, vm, engine.Running)
			testkit.Check(t, vm.SetDeadline(time.Now().Add(moved)))
			vm = r.restart(j, pause(time.Minute))
			r.after(moved-time.Minute-time.Second, vm, engine.Running)
			r.after(2*time.Second, vm, engine.Terminated)
			if err := vm.SetDeadline(time.Now().Add(time.Hour)); !errors.Is(err, engine.ErrTerminated) {
				t.Errorf("moving it afterwards gave %v", err)
			}
		})
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, &fake.Runtime{}, 0)
			vm := r.run(r.load(allHooks), engine.Launch{Lifetime: time.Hour})
			testkit.Check(t, vm.Suspend())
			r.after(time.Second, vm, engine.Suspended)
			testkit.Check(t, vm.SetDeadline(time.Now().Add(moved)))
			r.after(moved-time.Second, vm, engine.Suspended)
			r.after(2*time.Second, vm, engine.Terminated)
		})
	}
}

func TestADeadlineThatCannotBeStoredDoesNotMove(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, j := newJournaledRig(t)
		j.refuses = func(record engine.Record) bool { return !record.Deadline.IsZero() }
		vm := r.run(r.load(allHooks), engine.Launch{Lifetime: time.Hour})
		if err := vm.SetDeadline(time.Now().Add(time.Minute)); err == nil {
			t.Error("it was not refused")
		}
		r.after(59*time.Minute, vm, engine.Running)
	})
}

func TestAWorkspaceIsSuspendedAtItsDeadlineAndKeptForTheOperatorsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, j := newJournaledRig(t)
		vm := r.run(r.load(allHooks), workspace)
		r.after(time.Hour-time.Second, vm, engine.Running)
		r.after(2*time.Second, vm, engine.Suspended)

		vm = r.restart(j, pause(29*day))
		testkit.Check(t, vm.Resume())
		r.after(time.Hour-time.Second, vm, engine.Running) // a whole lifetime again
		vm = r.restart(j, pause(time.Minute))
		r.after(time.Second, vm, engine.Suspended)

		vm = r.restart(j, pause(day))
		r.after(29*day-time.Minute, vm, engine.Suspended)
		r.after(2*time.Minute, vm, engine.Terminated)
		r.wantHooks("run", "suspend", "resume", "suspend")
	})
}

func TestAWorkspaceOutlastsItsDeadlineHoweverItWasSuspended(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &fake.Runtime{}, 0)
		version, idling := r.load(allHooks), workspace
		idling.Idle = &engine.IdlePolicy{MaxIdle: time.Minute, MaxSuspended: time.Minute}
		asked, idle := r.run(version, workspace), r.run(version, idling)
		forked := testkit.Must(asked.Fork(t.Context(), engine.Fork{Count: 1, Launch: workspace, Suspended: true}))(t)[0]
		testkit.Check(t, asked.Suspend())
		time.Sleep(29 * day)
		for _, vm := range []*engine.MicroVM{asked, idle, forked} {
			r.after(0, vm, engine.Suspended)
		}
		time.Sleep(2 * day)
		for _, vm := range []*engine.MicroVM{asked, idle, forked} {
			r.after(0, vm, engine.Terminated)
		}
	})
}

func TestAWorkspaceRunsOnPastItsDeadlineUntilItCanBeSuspended(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var full atomic.Bool
		r := newRig(t, &fake.Runtime{}, 0, func(o *engine.Options) {
			o.FreeDisk = func() int64 {
				if full.Load() {
					return -1
				}
				return 1 << 40
			}
		})
		vm := r.run(r.load(allHooks), workspace)
		full.Store(true)
		r.after(2*time.Hour, vm, engine.Running)
		full.Store(false)
		r.after(2*time.Minute, vm, engine.Suspended)
	})
}

func TestAFailedHookDoesNotEndAWorkspace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var failing atomic.Bool
		r := newRig(t, &fake.Runtime{Answer: func(context.Context, *fake.Guest, string) int {
			if failing.Load() {
				return 500
			}
			return 200
		}}, 0)
		vm := r.run(r.load(allHooks), workspace)
		r.after(time.Second, vm, engine.Running)
		failing.Store(true)
		r.after(2*time.Hour, vm, engine.Suspended)
		testkit.Check(t, vm.Resume())
		r.after(time.Minute, vm, engine.Suspended)
		failing.Store(false)
		testkit.Check(t, vm.Resume())
		r.after(time.Minute, vm, engine.Running)
		r.wantHooks("run", "suspend", "resume", "resume")
	})
}

func TestMovingASuspendedWorkspacesDeadlineKeepsItLonger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &fake.Runtime{}, 0)
		vm := r.run(r.load(allHooks), workspace)
		r.after(29*day, vm, engine.Suspended)
		testkit.Check(t, vm.SetDeadline(time.Now().Add(time.Hour)))
		r.after(29*day, vm, engine.Suspended)
		r.after(2*day, vm, engine.Terminated)
	})
}

func TestADeadlineCanCountOnlyWhileItRuns(t *testing.T) {
	launch := engine.Launch{Lifetime: time.Minute, Renewal: time.Hour, MaxSuspended: 30 * day, AutoResume: true}
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &fake.Runtime{}, 0)
		vm := r.run(r.load(allHooks), launch)
		forked := testkit.Must(vm.Fork(t.Context(), engine.Fork{Count: 1, Launch: launch}))(t)[0]
		testkit.Check(t, vm.Suspend())
		r.after(time.Minute-time.Second, forked, engine.Running)
		r.after(2*time.Second, forked, engine.Terminated) // its first start was no resume

		r.after(29*day, vm, engine.Suspended)
		testkit.Check(t, vm.Admit(t.Context()))
		r.after(time.Hour-time.Second, vm, engine.Running)
		r.after(2*time.Second, vm, engine.Terminated)
	})
	synctest.Test(t, func(t *testing.T) {
		r, j := newJournaledRig(t)
		vm := r.run(r.load(allHooks), launch)
		testkit.Check(t, vm.Suspend())
		r.after(time.Second, vm, engine.Suspended)
		vm = r.restart(j, pause(29*day))
		r.after(time.Second, vm, engine.Suspended)
		r.after(day, vm, engine.Terminated)
	})
}
