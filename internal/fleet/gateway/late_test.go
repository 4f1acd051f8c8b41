package gateway

import (
	"context"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/simworker"
)

func TestAnOldLossOrFarewellLeavesAWorkerThatHasJoinedAgain(t *testing.T) {
	r := newRig(t, nil)
	w := r.workers(1)[0]
	id := r.run(r.deploy(), engine.Launch{}).ID
	before := *r.members.view.Load().byID[w.ID].info()
	before.Lost, before.Joins = true, before.Joins+1

	testkit.Check(t, r.clearLost(t.Context(), &before))
	testkit.Must(simworker.Call(t.Context(), w, protocol.Quit, protocol.Farewell{Incarnation: before.Profile.Incarnation - 1}))(t)
	if r.hear(w); r.row(id).Status.State != engine.Running {
		t.Errorf("it is %v", r.row(id).Status)
	}
}

func TestALaunchThatADrainedWorkerNeverTookGoesElsewhere(t *testing.T) {
	r := newRig(t, nil)
	drained := r.workers(1)[0]
	version, other := r.deploy(), r.workers(1)[0]
	row := r.newRow(engine.NewRecord(&version.Image, engine.Launch{}), &version.Image)
	testkit.Check(t, row.Assign(drained.ID))
	testkit.Check(t, r.microVMs.Insert(t.Context(), row))

	testkit.Must(simworker.Call(t.Context(), drained, protocol.Quit, protocol.Farewell{Incarnation: 1}))(t)
	testkit.Eventually(t, "it has left", func() bool { row = r.row(row.ID); return row.Worker != drained.ID })
	if !row.Status.State.IsLive() || r.await(row.ID, engine.Running).Worker != other.ID {
		t.Errorf("it is %v", r.row(row.ID).Status)
	}
}

func TestALaunchThatARepeatHasFoundIsNotWithdrawn(t *testing.T) {
	r := newRig(t, nil)
	w := r.workers(1)[0]
	version, found := r.deploy(), make(chan []*engine.Handle, 1)
	w.SetHooks(simworker.Hooks{Offer: func(context.Context, protocol.Offer) error {
		w.SetHooks(simworker.Hooks{})
		made, _ := r.MadeBy("token", time.Time{})
		found <- made
		return engine.ErrCapacity
	}})

	_, _ = r.Launch(version, engine.Launch{ClientToken: "token"}) // either answer is true to its own caller
	made := <-found
	if len(made) != 1 {
		t.Fatalf("the repeat found %d MicroVMs", len(made))
	}
	r.await(made[0].ID, engine.Running)
}
