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
	r := newResident(offer.Record.ID, terms{offer.Epoch, offer.Version.Image.Bundle.ID, offer.HasRole, offer.Ticket})
	if offer.Incarnation != w.self.Incarnation {
		return protocol.Answer{}, errLate
	}
	if err := w.register(r); err != nil {
		return protocol.Answer{}, err
	}
	go func() {
		vm, err := w.arrive(r, offer)
		w.settleIn(r, vm, err)
	}()
	if !bounded.ClosedWithin(r.arrived, offerWait) {
		go func() { <-r.arrived; w.noteChange(r) }()
		return protocol.Answer{}, nil
	}
	if r.refusal != nil {
		w.forget(r)
		return protocol.Answer{}, r.refusal
	}
	return protocol.Answer{Report: w.reportOf(r)}, nil
}

func (w *Worker) register(r *resident) error {
	for {
		w.mu.Lock()
		earlier := w.residents[r.id]
		_, disowned := w.disowned[r.tenure()]
		var refusal error
		switch {
		case disowned, earlier != nil && earlier.Epoch >= r.Epoch:
			refusal = errLate
		case w.draining.Load():
			refusal = errDraining
		case w.options.Role == protocol.BuildOnly, !bounded.IsClosed(w.joined), w.cutOff.Load():
			refusal = fault.Unavailable.Errorf("The worker takes no MicroVMs now.")
		case earlier == nil:
			w.residents[r.id] = r
		}
		w.mu.Unlock()
		if refusal != nil || earlier == nil {
			return refusal
		}
		w.forget(earlier) // a later epoch proves that it is over, before its verdict has come
	}
}

func (w *Worker) arrive(r *resident, offer protocol.Offer) (_ *engine.MicroVM, err error) {
	ctx, record := r.wanted, offer.Record
	version, err := w.versions.fetch(ctx, offer.Version, offer.Snapshot == "")
	if err != nil {
		return nil, err
	}
	r.holdsVersion = true

	claim := ctx.Err
	if offer.Snapshot != "" {
		files := w.node.Snapshots.Suspended(r.id)
		defer func() {
			if err != nil {
				_ = files.Remove() // or the next process does
			}
		}()
		if err := w.cache.FetchSnapshot(ctx, offer.Snapshot, files.Dir); err != nil {
			return nil, err
		}
		claim = func() error { _, err := call(ctx, w.link, protocol.Claim, r.tenure()); return err }
	}
	cause := engine.ByRequest
	if offer.ByTraffic {
		cause = engine.ByTraffic
	}
	record.Launch.Private, record.Launch.Sealed = offer.Private, w.sealSettings(settings{offer.Private, record.Launch.Sealed})
	return w.node.Engine.Receive(record, version, cause, claim)
}

// settleIn ends an arrival.
func (w *Worker) settleIn(r *resident, vm *engine.MicroVM, refusal error) {
	if r.vm, r.refusal = vm, refusal; refusal != nil {
		w.options.Log.Warn("MicroVM refused", "microvm", r.id, "error", refusal)
		close(r.arrived)
		return
	}
	r.deliverer = w.proxy.Deliverer(vm)
	close(r.arrived)
	w.noteChange(r)
}
