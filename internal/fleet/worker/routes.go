package worker

import (
	"context"
	"net/http"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/identity"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/fleet/stream"
	"github.com/sandpit/sandpit/internal/ingress"
)

// routes serves gateways. The listener lets no one else in.
func (w *Worker) routes() http.Handler {
	mux := http.NewServeMux()
	protocol.Ping.Handle(mux, func(context.Context, identity.Peer, protocol.None) (protocol.Pong, error) {
		return protocol.Pong{Incarnation: w.self.Incarnation}, nil
	})
	protocol.Place.Handle(mux, w.takeOffer)
	protocol.Act.Handle(mux, w.act)
	protocol.Locate.Handle(mux, w.locate)
	protocol.Measure.Handle(mux, w.measure)
	protocol.Prefetch.Handle(mux, w.prefetch)
	mux.HandleFunc("POST "+protocol.BuildPath, w.serveBuild)
	mux.HandleFunc(protocol.StreamPath+"{id}", func(rw http.ResponseWriter, req *http.Request) {
		var vm *engine.MicroVM
		if r := w.resident(req.PathValue("id")); r.awaitArrival(req.Context()) {
			vm = r.vm
		}
		stream.Serve(rw, req, vm)
	})
	return http.HandlerFunc(func(rw http.ResponseWriter, req *http.Request) {
		if id := req.Header.Get(ingress.MicroVMHeader); id == "" {
			mux.ServeHTTP(rw, req)
		} else if r := w.resident(id); r.awaitArrival(req.Context()) {
			r.deliverer.ServeHTTP(rw, req)
		} else {
			ingress.RefuseMoved(rw, req)
		}
	})
}

func (w *Worker) locate(_ context.Context, _ identity.Peer, whose protocol.Whose) (protocol.Answer, error) {
	r := w.resident(whose.ID)
	if r == nil {
		return protocol.Answer{Absent: true}, nil
	}
	return protocol.Answer{Report: w.reportOf(r), Ticket: r.Ticket}, nil
}

func (w *Worker) measure(context.Context, identity.Peer, protocol.None) (map[string]protocol.Use, error) {
	uses := map[string]protocol.Use{}
	for _, vm := range w.node.Engine.List() {
		var use protocol.Use
		use.MemoryBytes, _ = vm.MemoryBytes()
		_, use.UnsavedBytes = vm.DiskUse()
		uses[vm.ID] = use
	}
	return uses, nil
}

// prefetch answers once the version is warm.
func (w *Worker) prefetch(ctx context.Context, _ identity.Peer, version protocol.ImageVersion) (protocol.None, error) {
	if w.draining.Load() {
		return protocol.None{}, errDraining
	}
	_, err := w.versions.fetch(ctx, version, true)
	if err == nil {
		w.versions.release(version.Image.Bundle.ID)
	}
	return protocol.None{}, err
}
