package gateway

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"testing"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/identity"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/simworker"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const someRole = "arn:aws:iam::123456789012:role/agent"

func TestAWorkerHasNoSayOverAnothersMicroVM(t *testing.T) {
	r, ctx := newRig(t, nil), t.Context()
	owner := r.workers(1)[0]
	before := r.run(r.deploy(), engine.Launch{ExecutionRoleARN: someRole})
	other, id := r.workers(1)[0], before.ID

	later := before.Sequence + 100
	verdicts := testkit.Must(simworker.Call(ctx, other, protocol.Tell, []protocol.Report{
		{Tenure: before.Tenure(), Sequence: later, Status: engine.Status{State: engine.Terminated}},
		{Tenure: before.Tenure(), Sequence: later, Status: engine.Status{State: engine.Suspending}, Snapshot: before.Version},
		{Tenure: before.Tenure(), Refusal: protocol.ErrorOf(engine.ErrCapacity)},
	}))(t)
	if after := r.row(id); after.Revision != before.Revision || !slices.Equal(verdicts, slices.Repeat([]protocol.Verdict{protocol.Forget}, 3)) {
		t.Errorf("its reports got %v, and left the MicroVM %+v", verdicts, after.Status)
	}

	if _, err := simworker.Call(ctx, other, protocol.AssumeRole, protocol.Whose{ID: id}); !fault.Denied.Has(err) {
		t.Errorf("asking for the role gave %v", err)
	}
	if role := testkit.Must(simworker.Call(ctx, owner, protocol.AssumeRole, protocol.Whose{ID: id}))(t); role.AccessKeyID != id {
		t.Errorf("the owner got the role of %s", role.AccessKeyID)
	}

	r.suspend(id)
	if _, err := simworker.Call(ctx, owner, protocol.AssumeRole, protocol.Whose{ID: id}); !fault.Denied.Has(err) {
		t.Errorf("once the MicroVM had left, asking for its role gave %v", err)
	}
	claimed := make(chan error, 1)
	owner.SetHooks(simworker.Hooks{Offer: func(ctx context.Context, offer protocol.Offer) error {
		_, err := simworker.Call(ctx, other, protocol.Claim, protocol.Tenure{ID: id, Epoch: offer.Epoch})
		claimed <- err
		return nil
	}})
	testkit.Check(t, testkit.Must(r.Get(id))(t).Resume())
	if err := <-claimed; !fault.Conflict.Has(err) || r.await(id, engine.Running).Worker != owner.ID {
		t.Errorf("its claim gave %v", err)
	}
}

func TestAWorkerThatHasLeftIsAStranger(t *testing.T) {
	r := newRig(t, nil)
	w := r.workers(1)[0]
	version := r.deploy()
	testkit.Must(simworker.Call(t.Context(), w, protocol.Quit, protocol.Farewell{Incarnation: 1}))(t)
	r.hear()
	if _, err := simworker.Call(t.Context(), w, protocol.OpenBundle, version.Bundle.ID); !fault.Denied.Has(err) {
		t.Errorf("opening a bundle gave %v", err)
	}
	if err := w.Beat(t.Context()); !errors.Is(err, simworker.ErrGivenUp) {
		t.Errorf("a heartbeat gave %v", err)
	}
}

// newcomer returns the client of a worker that has no certificate, and its application.
func (r *rig) newcomer() (*http.Client, protocol.Application) {
	credentials := testkit.Must(identity.NewWorker(r.roots))(r.t)
	return protocol.NewClient(r.t.Context(), credentials, func() string { return r.options.Advertise }, true),
		protocol.Application{Token: joinToken, Secret: "secret", CertificateRequest: credentials.Request()}
}

func TestWorkersAreAdmittedFromTheOldestVersionOn(t *testing.T) {
	r := newRig(t, nil)
	client, application := r.newcomer()
	join := func(version int) error {
		application.Profile = protocol.Profile{Protocol: version, Release: "v0.0.1"}
		_, err := protocol.Join.Call(t.Context(), client, identity.GatewayHost, application)
		return err
	}
	err := join(protocol.OldestVersion - 1)
	if r.hear(); !fault.Invalid.Has(err) || len(r.members.view.Load().byID) > 0 {
		t.Fatalf("a worker that is too old got %v", err)
	}
	testkit.Contains(t, err.Error(), `"v0.0.1"`, "too old", "Upgrade")
	testkit.Check(t, errors.Join(join(protocol.OldestVersion), join(protocol.Version+1)))
}

func TestWhatTheOtherReleaseLacksAsksForAnUpgrade(t *testing.T) {
	r := newRig(t, nil)
	w := r.workers(1)[0]
	id := r.run(r.deploy(), engine.Launch{}).ID
	later := protocol.Route[protocol.None, protocol.None]{Path: "/v1/later"}
	_, gatewayLacks := simworker.Call(t.Context(), w, later, protocol.None{})
	m := r.members.view.Load().byID[w.ID]
	_, workerLacks := ask(t.Context(), m, later, protocol.None{})
	_, actionLacks := testkit.Must(r.read(t.Context(), id))(t).act(t.Context(), protocol.Call{Action: "later"}, nil)
	for _, err := range []error{gatewayLacks, workerLacks, actionLacks} {
		if !fault.Unavailable.Has(err) {
			t.Fatalf("got %v", err)
		}
		testkit.Contains(t, err.Error(), "too old", "later", "upgrade")
	}
	if m.isSuspect() || r.row(id).Status.State != engine.Running {
		t.Error("the worker or its MicroVM is the worse for it")
	}
}
