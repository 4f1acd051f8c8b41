package gateway

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/sandpit/sandpit/internal/aws/imds"
	"github.com/sandpit/sandpit/internal/fleet/bundle"
	"github.com/sandpit/sandpit/internal/fleet/database"
	"github.com/sandpit/sandpit/internal/fleet/identity"
	"github.com/sandpit/sandpit/internal/fleet/lines/forward"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/util/fault"
)

var errStranger = fault.Denied.Errorf("The caller is not a worker of this fleet.")

// routes serves the fleet's listener.
func (g *Gateway) routes(front http.Handler) http.Handler {
	open, members := http.NewServeMux(), http.NewServeMux()
	protocol.Join.Handle(open, g.join)
	protocol.Beat.Handle(open, g.heartbeat)
	open.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if err := g.checkMember(r.Context(), identity.PeerOf(r.TLS)); err != nil {
			protocol.Refuse(w, err)
		} else {
			members.ServeHTTP(w, r)
		}
	})

	protocol.Quit.Handle(members, g.quit)
	protocol.Tell.Handle(members, g.takeReports)
	protocol.Claim.Handle(members, g.claim)
	protocol.AssumeRole.Handle(members, g.assumeRole)
	protocol.FindDeleted.Handle(members, g.findDeleted)
	protocol.AddLines.Handle(members, func(ctx context.Context, _ identity.Peer, batch forward.Batch) (protocol.None, error) {
		return protocol.None{}, g.Logs.Add(ctx, batch)
	})
	protocol.BeginBundle.Handle(members, func(ctx context.Context, _ identity.Peer, manifest bundle.Manifest) (bundle.Upload, error) {
		return g.bundles.Begin(ctx, manifest)
	})
	protocol.CommitBundle.Handle(members, func(ctx context.Context, _ identity.Peer, id string) (protocol.None, error) {
		return protocol.None{}, g.bundles.Commit(ctx, id)
	})
	protocol.OpenBundle.Handle(members, func(ctx context.Context, _ identity.Peer, id string) (bundle.Download, error) {
		return g.bundles.Open(ctx, id)
	})

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if identity.PeerOf(r.TLS).Gateway {
			servePinned(w, r, front)
		} else {
			open.ServeHTTP(w, r)
		}
	})
}

// checkMember refuses a worker that has left or been given up, although its certificate is still valid.
func (g *Gateway) checkMember(ctx context.Context, peer identity.Peer) error {
	if peer.Worker == "" {
		return errStranger
	}
	if m, err := g.members.get(ctx, peer.Worker); m == nil {
		return cmp.Or(err, errStranger)
	}
	return nil
}

// assumeRole gives a worker the credentials of a MicroVM that it has.
func (g *Gateway) assumeRole(ctx context.Context, peer identity.Peer, whose protocol.Whose) (imds.Credentials, error) {
	vm, err := g.read(ctx, whose.ID)
	if errors.Is(err, database.ErrDown) {
		vm, err = g.peek(ctx, whose.ID)
	}
	if vm == nil || vm.current().Worker != peer.Worker || vm.role() == nil {
		return imds.Credentials{}, cmp.Or(err, fault.Denied.Errorf("The worker has no such MicroVM, or that has no role."))
	}
	return vm.role()(ctx)
}

// findDeleted tells a worker which versions it need keep no spares of. A wrong answer costs only a slower launch.
func (g *Gateway) findDeleted(_ context.Context, _ identity.Peer, names []protocol.VersionName) ([]protocol.VersionName, error) {
	if g.db.IsDown() {
		return nil, database.ErrDown
	}
	return slices.DeleteFunc(names[:min(len(names), protocol.MaxWarm)], func(name protocol.VersionName) bool {
		version, err := g.Catalog.Loaded(name.ImageARN, name.Version)
		return err == nil && version.Bundle.ID == name.Bundle
	}), nil
}
