package gateway

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/simworker"
)

// holdOffer has a worker fall silent when its first offer comes. Deliver lets it look at that offer, and returns its refusal.
func holdOffer(t *testing.T, w *simworker.Worker) (deliver func() error) {
	held, decided := make(chan struct{}), make(chan error, 1)
	release := sync.OnceFunc(func() { close(held) })
	t.Cleanup(release)
	w.SetHooks(simworker.Hooks{
		Offer: func(context.Context, protocol.Offer) error {
			w.SetHooks(refusing(engine.ErrCapacity))
			w.SetSilent(true)
			<-held
			return nil
		},
		Decided: func(_ protocol.Offer, refusal error) { decided <- refusal },
	})
	return func() error {
		release()
		return <-decided
	}
}

func TestALaunchWhoseOfferTimesOutMovesOnlyOnceItsWorkerHasDisownedIt(t *testing.T) {
	r := newRig(t, nil)
	workers := r.workers(2)
	setHooks(workers, stayCold)
	version := r.deploy()
	slow, other := ranked(version, workers)[0], ranked(version, workers)[1]
	deliver := holdOffer(t, slow)

	id := testkit.Must(r.Launch(version, engine.Launch{}))(t).ID
	testkit.Check(t, r.lookAt(t.Context(), r.row(id)))
	if row := r.row(id); !row.IsWith(slow.ID, 1) || other.Has(id) {
		t.Fatalf("with no word from %s, it is with %q in epoch %d", slow.ID, row.Worker, row.Epoch)
	}

	slow.SetSilent(false)
	r.hear(slow)
	testkit.Check(t, r.lookAt(t.Context(), r.row(id)))
	if row := r.await(id, engine.Running); row.Worker != other.ID {
		t.Errorf("it runs on %s", row.Worker)
	}
	if refusal := deliver(); !errors.Is(refusal, simworker.ErrLate) || slow.Has(id) {
		t.Errorf("the late offer gave %v", refusal)
	}
}

func TestAResumeWhoseOfferTimesOutMovesAndCannotBeClaimedLate(t *testing.T) {
	r := newRig(t, nil)
	slow := r.workers(1)[0]
	id := r.run(r.deploy(), engine.Launch{}).ID
	r.suspend(id)
	other, deliver := r.workers(1)[0], holdOffer(t, slow)

	testkit.Check(t, testkit.Must(r.Get(id))(t).Resume())
	if row := r.await(id, engine.Running); row.Worker != other.ID {
		t.Errorf("it runs on %s", row.Worker)
	}
	slow.SetSilent(false)
	refusal := deliver()
	if refusal == nil || slow.Has(id) {
		t.Fatal("it runs twice")
	}
	testkit.Contains(t, refusal.Error(), "no longer this worker's")
}
