package simworker

import (
	"context"
	"io"
	"net/http"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/identity"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/ingress"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// ErrLate refuses an offer that a gateway has settled.
var ErrLate = fault.Unavailable.Errorf("The offer came after a gateway had given it up.")

// routes answers an endpoint's request with the worker's id.
func (w *Worker) routes() http.Handler {
	mux := http.NewServeMux()
	protocol.Ping.Handle(mux, func(context.Context, identity.Peer, protocol.None) (protocol.Pong, error) {
		return protocol.Pong{Incarnation: incarnation}, nil
	})
	protocol.Place.Handle(mux, w.takeOffer)
	protocol.Act.Handle(mux, w.act)
	protocol.Locate.Handle(mux, w.locate)
	protocol.Measure.Handle(mux, w.measure)
	protocol.Prefetch.Handle(mux, w.prefetch)
	mux.HandleFunc("POST "+protocol.BuildPath, w.serveBuild)
	return http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		switch id := r.Header.Get(ingress.MicroVMHeader); {
		case w.silent.Load():
			_, _ = io.Copy(io.Discard, r.Body) // only then does the server notice that the caller has gone
			<-r.Context().Done()
		case id == "":
			mux.ServeHTTP(rw, r)
		case w.Has(id):
			_, _ = io.WriteString(rw, w.ID) // the caller notices
		default:
			ingress.RefuseMoved(rw, r)
		}
	})
}

func (w *Worker) takeOffer(ctx context.Context, _ identity.Peer, offer protocol.Offer) (answer protocol.Answer, err error) {
	hooks := w.hooks.Load()
	if hooks.Offer != nil {
		err = hooks.Offer(ctx, offer)
	}
	if err == nil {
		answer.Report, err = w.arrive(offer)
	}
	if hooks.Decided != nil {
		hooks.Decided(offer, err)
	}
	return answer, err
}

func (w *Worker) act(ctx context.Context, _ identity.Peer, call protocol.Call) (answer protocol.Answer, _ error) {
	if call.Await != "" {
		bounded.Sleep(ctx, stepTime) // by when the state has changed, if it is going to
	}
	var refusal error
	if call.Action == protocol.Copy {
		answer.Snapshot, refusal = w.upload(ctx, false)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	r := w.residents[call.ID]
	if r == nil || r.Epoch != call.Epoch {
		if call.Settle {
			w.disowned[call.Tenure] = true
		}
		return protocol.Answer{Absent: true}, nil
	}
	switch call.Action {
	case protocol.Suspend:
		w.suspendLocked(r)
	case protocol.Terminate:
		w.terminateLocked(r)
	case protocol.SetDeadline:
		r.deadline = call.Deadline
		w.noteChangeLocked(r)
	case protocol.Resume:
		if r.state == engine.Suspending {
			refusal = engine.ErrMoved
		}
	case protocol.Describe, protocol.Copy, protocol.Admit, protocol.Touch, protocol.Sample:
	default:
		refusal = fault.Unavailable.Errorf("The MicroVM's worker is too old for this call (%s). Finish the fleet's upgrade.", call.Action)
	}
	answer.Report, answer.Error = w.reportLocked(r), protocol.ErrorOf(refusal)
	return answer, nil
}

func (w *Worker) locate(_ context.Context, _ identity.Peer, whose protocol.Whose) (protocol.Answer, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	r := w.residents[whose.ID]
	if r == nil {
		return protocol.Answer{Absent: true}, nil
	}
	return protocol.Answer{Report: w.reportLocked(r), Ticket: r.ticket}, nil
}

func (w *Worker) measure(context.Context, identity.Peer, protocol.None) (map[string]protocol.Use, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	uses := map[string]protocol.Use{}
	for id := range w.residents {
		uses[id] = protocol.Use{MemoryBytes: guestMiB << 20, UnsavedBytes: 1 << 20}
	}
	return uses, nil
}

func (w *Worker) prefetch(_ context.Context, _ identity.Peer, version protocol.ImageVersion) (protocol.None, error) {
	if hook := w.hooks.Load().Prefetch; hook != nil {
		if err := hook(); err != nil {
			return protocol.None{}, err
		}
	}
	return protocol.None{}, w.Fetch(version.Image.Bundle.ID)
}
