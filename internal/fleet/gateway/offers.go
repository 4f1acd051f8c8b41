package gateway

import (
	"context"
	"errors"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/bundle"
	"github.com/sandpit/sandpit/internal/fleet/database"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/fleet/rows"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// offerTimeout is well beyond the time for which a worker holds its answer.
const offerTimeout = 6 * time.Second

// pingTimeouts are for two rounds of the candidates. The second is made only if none answered in the first.
var pingTimeouts = []time.Duration{quickTimeout, 3 * quickTimeout}

// placing is one attempt to find a MicroVM a worker.
type placing struct {
	*Gateway
	row rows.Row
	// isStored is false for a launch until its first offer.
	isStored bool
	version  *engine.Image
	private  engine.Private
	// refusal is the last that a worker gave.
	refusal error
}

// place offers a MicroVM that wants a worker until one takes it, or may have. If it fails, none has.
// It does not end with a caller's request, which would only leave it to a sweep.
func (g *Gateway) place(row rows.Row, isStored bool) (_ rows.Row, nowStored bool, err error) {
	p := &placing{Gateway: g, row: row, isStored: isStored}
	if p.version, err = g.versionOf(g.ctx, &row); err == nil {
		err = g.Catalog.OpenLaunch(&row.Launch)
	}
	if p.private = row.Launch.Private; err == nil {
		err = p.run(g.ctx)
	}
	return p.row, p.isStored, err
}

func (p *placing) run(ctx context.Context) error {
	files, spread := p.version.Bundle, minSpread
	if p.row.Snapshot == "" {
		spread = p.members.demand.spread(files.ID, p.peers.count())
	}
	for _, timeout := range pingTimeouts {
		ranking := p.members.view.Load().rank(files)
		window := ranking.window(spread)
		if p.row.Snapshot == "" && !p.version.Copied {
			defer p.prefetch(p.version, window)
		}
		for m := range ranking.candidates(protocol.WarmKey(files.ID), window, p.row.LastWorker) {
			incarnation, err := m.ping(ctx, timeout)
			if err != nil {
				continue
			}
			if err := p.offer(ctx, m, incarnation); err != nil || !p.row.WantsWorker() {
				return err
			}
		}
		if p.refusal != nil {
			return p.refusal
		}
		if err := p.members.refresh(ctx); err != nil {
			return err
		}
	}
	return p.members.view.Load().explainNoWorker(p.version)
}

// offer leaves the row wanting a worker only if this one has certainly not taken it.
func (p *placing) offer(ctx context.Context, m *member, incarnation int64) (err error) {
	switch assigned, err := p.assign(ctx, m.id); {
	case errors.Is(err, rows.ErrNoWorker):
		return nil
	case err != nil || !assigned:
		return err
	}
	row := p.row
	m.placed.Add(1)
	limited, cancel := context.WithTimeout(ctx, offerTimeout)
	defer cancel()
	answer, refusal := ask(limited, m, protocol.Place, protocol.Offer{
		Epoch: row.Epoch, Incarnation: incarnation, Record: row.Record, Private: p.private, Version: protocol.VersionOf(*p.version),
		Snapshot: row.Snapshot, ByTraffic: row.ByTraffic, HasRole: p.options.Role(row.Launch.ExecutionRoleARN, row.ID) != nil, Ticket: p.ticketOf(row),
	})
	switch {
	case refusal == nil && answer.Report == nil:
	case refusal == nil:
		m.noteWarming(protocol.WarmKey(row.Version), true)
		p.row = p.absorb(ctx, row, m.id, *answer.Report)
	case errors.Is(refusal, protocol.ErrNoAnswer): // a sweep asks the worker later, whether or not this write succeeds
		p.row, _ = p.change(ctx, row, func(r *rows.Row) error { return r.Revoke(m.id, row.Epoch) })
	default:
		if !errors.Is(refusal, protocol.ErrUnreachable) && (p.refusal == nil || errors.Is(refusal, engine.ErrCapacity)) {
			p.refusal = refusal
		}
		p.row, err = p.change(ctx, row, func(r *rows.Row) error { return r.Disown(m.id, row.Epoch) })
	}
	return err
}

func (p *placing) assign(ctx context.Context, worker string) (assigned bool, err error) {
	if p.isStored {
		p.row, assigned, err = p.microVMs.Change(ctx, p.row, func(r *rows.Row) error { return r.Assign(worker) })
		return assigned, err
	}
	next := p.row
	if err := next.Assign(worker); err != nil {
		return false, err
	}
	if err := p.microVMs.Insert(ctx, next); err != nil {
		return false, err
	}
	p.row, p.isStored = next, true
	return true, nil
}

func (v *view) explainNoWorker(version *engine.Image) error {
	runners, lacking := 0, 0
	for _, m := range v.byID {
		if w := m.info(); takesMicroVMs(w) {
			runners++
			if !hasAll(w.Profile.CPUFeatures, version.Bundle.CPUFeatures) {
				lacking++
			}
		}
	}
	switch {
	case runners == 0:
		return fault.Unavailable.Because(engine.ErrCapacity, "The fleet has no worker that takes MicroVMs now. Try again later.")
	case lacking == runners:
		return fault.Unavailable.Because(engine.ErrCapacity, "No worker's processor has all the features that version %s of %s was built with. "+
			"Give the builders --cpu-features, and deploy again with --force.", version.Version, version.Name)
	}
	return fault.Unavailable.Errorf("No worker that could run the MicroVM answers. Try again later.")
}

// reasonFor is what any caller may be told of a failure to place a MicroVM.
func reasonFor(err error) string {
	if known, ok := errors.AsType[*fault.Error](err); ok {
		return known.Message
	}
	if errors.Is(err, engine.ErrCapacity) {
		return "The workers are full: " + err.Error() + "."
	}
	return "The log of a gateway or a worker says why."
}

func noteRefusal(row *rows.Row, refusal error) error {
	if errors.Is(refusal, bundle.ErrDamaged) {
		return row.RefusedForGood(reasonFor(refusal))
	}
	return row.Refused(reasonFor(refusal))
}

// placeForNobody places a MicroVM whose caller has been answered, or that has none. A failure goes in its row.
func (g *Gateway) placeForNobody(row rows.Row) {
	row, _, failure := g.place(row, true)
	if failure == nil || errors.Is(failure, database.ErrDown) {
		return
	}
	if row.Refusals == 0 {
		g.warn("a MicroVM is waiting for a worker", failure, "microvm", row.ID)
	}
	_, err := g.change(g.ctx, row, func(r *rows.Row) error { return noteRefusal(r, failure) })
	g.warn("noting a refusal", err, "microvm", row.ID)
}
