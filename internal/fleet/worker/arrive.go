package worker

import (
	"context"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/identity"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// offerWait is how long the answer to an offer waits for the MicroVM's files. After that, a report says how it went.
const offerWait = 2 * time.Second

var (
	errDraining = fault.Unavailable.Errorf("The worker is being drained.")
	errLate     = fault.Unavailable.Errorf("The offer came after a gateway had given it up.")
)

// takeOffer fails only if the MicroVM has not run here in that epoch, and never will.
func (w *Worker) takeOffer(_ context.Context, _ identity.Peer, offer protocol.Offer) (protocol.Answer, error) {
	t := newResident(offer.Record.ID, terms{offer.Epoch, offer.Version.Image.Bundle.ID, offer.HasRole, offer.Ticket})
	if offer.Incarnation != w.self.Incarnation {
		return protocol.Answer{}, errLate
	}
	if err := w.register(t); err != nil {
		return protocol.Answer{}, err
	}
	go func() {
		vm, err := w.arrive(t, offer)
		w.settleIn(t, vm, err)
	}()
	if !bounded.ClosedWithin(t.arrived, offerWait) {
		go func() { <-t.arrived; w.noteChange(t) }()
		return protocol.Answer{}, nil
	}
	if t.refusal != nil {
		w.forget(t)
		return protocol.Answer{}, t.refusal
	}
	return protocol.Answer{Report: w.reportOf(t)}, nil
}

func (w *Worker) register(t *resident) error {
	for {
		w.mu.Lock()
		earlier := w.residents[t.id]
		_, disowned := w.disowned[t.tenure()]
		var refusal error
		switch {
		case disowned, earlier != nil && earlier.Epoch >= t.Epoch:
			refusal = errLate
		case w.draining.Load():
			refusal = errDraining
		case w.options.Role == protocol.BuildOnly, !bounded.IsClosed(w.joined), w.cutOff.Load():
			refusal = fault.Unavailable.Errorf("The worker takes no MicroVMs now.")
		case earlier == nil:
			w.residents[t.id] = t
		}
		w.mu.Unlock()
		if refusal != nil || earlier == nil {
			return refusal
		}
		w.forget(earlier) // a later epoch proves that it is over, before its verdict has come
	}
}

func (w *Worker) arrive(t *resident, offer protocol.Offer) (_ *engine.MicroVM, err error) {
	ctx, record := t.wanted, offer.Record
	version, err := w.versions.fetch(ctx, offer.Version, offer.Snapshot == "")
	if err != nil {
		return nil, err
	}
	t.holdsVersion = true

	claim := ctx.Err
	if offer.Snapshot != "" {
		files := w.node.Snapshots.Suspended(t.id)
		defer func() {
			if err != nil {
				_ = files.Remove() // or the next process does
			}
		}()
		if err := w.cache.FetchSnapshot(ctx, offer.Snapshot, files.Dir); err != nil {
			return nil, err
		}
		claim = func() error { _, err := call(ctx, w.link, protocol.Claim, t.tenure()); return err }
	}
	cause := engine.ByRequest
	if offer.ByTraffic {
		cause = engine.ByTraffic
	}
	record.Launch.Private, record.Launch.Sealed = offer.Private, w.sealSettings(settings{offer.Private, record.Launch.Sealed})
	return w.node.Engine.Receive(record, version, cause, claim)
}

// settleIn ends an arrival.
func (w *Worker) settleIn(t *resident, vm *engine.MicroVM, refusal error) {
	if t.vm, t.refusal = vm, refusal; refusal != nil {
		w.options.Log.Warn("MicroVM refused", "microvm", t.id, "error", refusal)
		close(t.arrived)
		return
	}
	t.deliverer = w.proxy.Deliverer(vm)
	close(t.arrived)
	w.noteChange(t)
}
