//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/testkit/fleet"
	"github.com/sandpit/sandpit/internal/testkit/harness"
	"github.com/sandpit/sandpit/internal/testkit/postgres"
	"github.com/sandpit/sandpit/internal/testkit/s3server"
)

const oneServe, throughGateway = "one serve", "through a gateway"

// fleet compares one server with a gateway and a worker. Both have TLS, check signatures and sync their records.
func (st *stage) fleet(ctx context.Context, undo *cleanup) error {
	f, err := st.openFleet(undo)
	if f == nil {
		return err
	}
	_, entrance, err := startGateway(ctx, f)
	if err != nil {
		return err
	}
	if err := f.NewWorker().Start(ctx); err != nil {
		return err
	}
	remote, err := entrance.deploy(ctx, st.project)
	if err != nil {
		return err
	}
	local, err := st.startServe(ctx, undo)
	if err != nil {
		return err
	}
	r, err := sample(ctx, st.name+": a launch from a spare, to the first reply", "ms", 2*st.rounds, step{oneServe, unhurried(local)}, step{throughGateway, unhurried(remote)})
	if r.judge(atMost(throughGateway, 2, oneServe)); err != nil {
		return err
	}

	near, _, nearErr := local.launch(ctx, "/")
	far, _, farErr := remote.launch(ctx, "/")
	if err := errors.Join(nearErr, farErr); err != nil {
		return err
	}
	return st.compareCalls(ctx, near, far)
}

func (st *stage) compareCalls(ctx context.Context, near, far *client.MicroVM) error {
	const request, suspending, resuming = "100 requests, ", "suspend, ", "resume to the first reply, "
	stepsOf := func(where string, vm *client.MicroVM) []step {
		return []step{
			{request + where, hundredTimes(func(ctx context.Context) error { _, err := harness.Get(ctx, vm, "/"); return err })},
			{suspending + where, timed(func(ctx context.Context) error { return suspend(ctx, vm) })},
			{resuming + where, timed(func(ctx context.Context) error { return resume(ctx, vm, "/") })},
		}
	}
	r, err := sample(ctx, st.name+": one MicroVM", "ms", st.rounds, append(stepsOf(oneServe, near), stepsOf(throughGateway, far)...)...)
	if err != nil {
		return err
	}
	for _, what := range []string{request, suspending, resuming} {
		fmt.Printf("          %s%s ÷ %s = %.3f\n", what, throughGateway, oneServe, r.median(what+throughGateway)/r.median(what+oneServe))
	}
	_, err = sample(ctx, fmt.Sprintf("%s: %d connections", st.name, connections), "requests a second", min(st.rounds, 5),
		step{oneServe, rate(near.Transport(engine.DefaultPort))}, step{throughGateway, rate(far.Transport(engine.DefaultPort))})
	return err
}

// openFleet returns nil, with no error, on a machine that lacks PostgreSQL or SeaweedFS.
func (s settings) openFleet(undo *cleanup) (*fleet.Fleet, error) {
	f, err := fleet.Open(fleet.Options{Programs: s.programs, Fsync: true})
	if errors.Is(err, postgres.ErrMissing) || errors.Is(err, s3server.ErrMissing) {
		fmt.Printf("\nThe fleet is left out: %v.\n", err)
		return nil, nil
	}
	if err == nil {
		undo.later(f.Close)
	}
	return f, err
}

func startGateway(ctx context.Context, f *fleet.Fleet, flags ...string) (*fleet.Member, front, error) {
	entrance, err := newFront(f.Dir)
	if err == nil {
		entrance.key, err = f.NewKey(ctx, "bench")
	}
	if err != nil {
		return nil, entrance, err
	}
	gateway := f.NewGateway(append(entrance.flags(), flags...)...)
	entrance.endpoint = "https://" + gateway.Listen
	return gateway, entrance, gateway.Start(ctx)
}
