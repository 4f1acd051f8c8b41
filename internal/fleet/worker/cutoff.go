package worker

import (
	"cmp"
	"time"

	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// noteContact takes the outcome of a heartbeat or a join that began then, and cuts the guests off if the fleet may have given them up.
func (w *Worker) noteContact(began time.Time, isMember bool, err error) {
	since := cmp.Or(w.self.SilentSince, began)
	switch {
	case isMember && err == nil:
		since = time.Time{}
	case err == nil: // it has been given up
		since = began.Add(-w.self.LostAfter)
	case fault.Unavailable.Has(err) && !protocol.IsUnanswered(err) && !w.cutOff.Load():
		since = time.Time{} // a gateway that lacks its database or Kubernetes gives up no one
	}
	if !since.Equal(w.self.SilentSince) {
		w.self.SilentSince = since
		_ = w.journal.putSelf(w.self) // at worst the next process counts from its own start
	}
	w.setCutOff(w.self.mayBeGivenUp())
}

func (s *self) mayBeGivenUp() bool {
	return s.Fleet != "" && !s.SilentSince.IsZero() && time.Since(s.SilentSince) > s.LostAfter/2
}

// setCutOff keeps a guest that the fleet may have declared terminated from acting on the world. It destroys nothing.
func (w *Worker) setCutOff(cutOff bool) {
	if w.cutOff.Swap(cutOff) == cutOff {
		return
	}
	if cutOff {
		w.options.Log.Warn("guests can reach nothing until the worker is back in the fleet")
	} else {
		w.options.Log.Info("guests have their network again")
	}
	for _, vm := range w.node.Engine.List() {
		go func() { _ = vm.RenewEgress(w.ctx) }() // it fails for one that is ending
	}
}
