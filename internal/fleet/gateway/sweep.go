package gateway

import (
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/database"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/fleet/records"
	"github.com/sandpit/sandpit/internal/fleet/rows"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	dueInterval = 250 * time.Millisecond
	// dueWorkers is how many rows that are due one gateway deals with at a time.
	dueWorkers = 64
	// unusedGrace is how long files stay in the bucket after the last record has let go of them.
	unusedGrace = 15 * time.Minute
)

// beginSweeps starts the work that has no caller. No gateway leads: each takes what it finds.
func (g *Gateway) beginSweeps() {
	busy := make(chan struct{}, dueWorkers)
	for _, sweep := range []struct {
		name     string
		interval time.Duration
		run      func(context.Context) error
	}{
		{"reading the workers", time.Second, g.members.refresh},
		{"reading the gateways", time.Second, g.peers.refresh},
		{"judging silent workers", protocol.HeartbeatInterval, g.judgeWorkers},
		{"looking at MicroVMs that are due", dueInterval, func(ctx context.Context) error { return g.sweepDue(ctx, busy) }},
		{"looking for MicroVMs that have ended", time.Second, g.noticeEnds},
		{"taking over a stopped gateway's work", 2 * time.Second, g.takeOver},
		{"forgetting terminated MicroVMs", 10 * time.Second, g.forgetEnded},
		{"forgetting old lists", time.Minute, func(context.Context) error { g.listed.age(); return nil }},
		{"tidying records", time.Minute, func(ctx context.Context) error { return records.Sweep(ctx, g.db) }},
		{"tidying logs", time.Minute, g.Logs.Sweep},
		{"tidying the bucket", time.Minute, func(ctx context.Context) error { return g.bundles.Sweep(ctx, unusedGrace) }},
	} {
		g.work.Go(func() {
			warnings := rate.Sometimes{Interval: time.Minute}
			for bounded.Sleep(g.ctx, sweep.interval) {
				if err := sweep.run(g.ctx); err != nil && !errors.Is(err, database.ErrDown) {
					warnings.Do(func() { g.warn(sweep.name, err) })
				}
			}
		})
	}
}

// sweepDue does not wait for the rows that it takes, so that a silent worker holds up no others.
func (g *Gateway) sweepDue(ctx context.Context, busy chan struct{}) error {
	for {
		due, err := g.microVMs.TakeDue(ctx, dueWorkers)
		for _, row := range due {
			busy <- struct{}{}
			go func() {
				defer func() { <-busy }()
				g.warn("looking at a MicroVM that is due", g.lookAt(ctx, row), "microvm", row.ID)
			}()
		}
		if err != nil || len(due) < dueWorkers {
			return err
		}
	}
}

func (g *Gateway) lookAt(ctx context.Context, row rows.Row) (err error) {
	if row.Worker != "" {
		row, err = g.settle(ctx, row)
	}
	if err == nil {
		row, err = g.change(ctx, row, (*rows.Row).Expire)
	}
	if err == nil && row.WantsWorker() {
		g.placeForNobody(row)
	}
	return err
}

// settle asks a worker about an offer or a termination that it has not reported on.
func (g *Gateway) settle(ctx context.Context, row rows.Row) (rows.Row, error) {
	call, worker := protocol.Call{Tenure: row.Tenure(), Action: protocol.Describe, Settle: true}, row.Worker
	if row.Status.State == engine.Terminating {
		call.Action = protocol.Terminate
	}
	m, err := g.members.get(ctx, worker)
	if m == nil {
		return row, err // its MicroVMs are being dealt with
	}
	answer, unanswered := protocol.Answer{}, protocol.ErrUnreachable
	if m.info().Silent <= silentAfter {
		limited, cancel := context.WithTimeout(ctx, 3*quickTimeout)
		defer cancel()
		answer, unanswered = ask(limited, m, protocol.Act, call)
	}
	switch {
	case unanswered != nil:
		return g.change(ctx, row, func(r *rows.Row) error { return r.Revoke(worker, call.Epoch) })
	case answer.Absent:
		return g.change(ctx, row, func(r *rows.Row) error { return r.Disown(worker, call.Epoch) })
	case answer.Report != nil:
		return g.absorb(ctx, row, worker, *answer.Report), nil
	}
	return row, nil
}

func (g *Gateway) forgetEnded(ctx context.Context) (err error) {
	for more := true; more && err == nil; {
		more, err = g.microVMs.ForgetEnded(ctx)
	}
	return err
}

func (g *Gateway) takeOver(ctx context.Context) error {
	view := g.members.view.Load()
	return g.Catalog.TakeOver(ctx, func(keeper string) bool { return g.peers.mayBeAlive(ctx, keeper, view.steadyFor()) })
}
