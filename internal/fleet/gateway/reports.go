package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/identity"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/fleet/rows"
	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	maxReports = 1000
	// reportWriters is how many connections to the database one worker's reports may take.
	reportWriters = 4
)

// change is [rows.MicroVMs.Change]. It also records the end of a MicroVM, which no worker will.
func (g *Gateway) change(ctx context.Context, row rows.Row, edit func(*rows.Row) error) (rows.Row, error) {
	next, changed, err := g.microVMs.Change(ctx, row, edit)
	if changed && next.Status.State == engine.Terminated {
		event := engine.Event{Kind: engine.EventTerminated, Cause: next.Status.EndCause(row.Progress), Failed: next.Status.Failed()}
		if event.Cause == engine.ByFailure {
			event.Err = errors.New(next.Status.Reason)
		}
		g.record(&next, event)
		g.options.Log.Info("MicroVM terminated", "microvm", next.ID, "image", arn.ImageName(next.ImageARN), "reason", next.Status.Reason)
	}
	return next, err
}

func (g *Gateway) record(row *rows.Row, event engine.Event) {
	g.Events.Record(row.ImageARN, row.Launch.Owner.ID, row.ID, monitor.EventMoment(event))
}

// takeReports stores what a worker says, and tells it what to do with each MicroVM.
func (g *Gateway) takeReports(ctx context.Context, peer identity.Peer, reports []protocol.Report) ([]protocol.Verdict, error) {
	if len(reports) > maxReports {
		return nil, fault.Invalid.Errorf("A call may have at most %d reports.", maxReports)
	}
	ids := make([]string, len(reports))
	for i, report := range reports {
		ids[i] = report.ID
	}
	found, err := g.microVMs.GetAll(ctx, ids)
	if err != nil {
		return nil, err
	}
	verdicts := make([]protocol.Verdict, len(reports))
	var writes errgroup.Group
	writes.SetLimit(reportWriters)
	for i, report := range reports {
		at := slices.IndexFunc(found, func(row rows.Row) bool { return row.ID == report.ID })
		if verdicts[i] = protocol.Forget; at < 0 {
			continue
		}
		writes.Go(func() error {
			switch row, err := g.store(ctx, found[at], peer.Worker, report); {
			case errors.Is(err, rows.ErrNoSnapshot):
				verdicts[i] = protocol.UploadAgain
			case err == nil:
				verdicts[i] = row.Verdict(peer.Worker, report)
			case !errors.Is(err, rows.ErrNoRow):
				return err
			}
			return nil
		})
	}
	return verdicts, writes.Wait()
}

// store applies a report to a row that was read after the report's epoch began.
func (g *Gateway) store(ctx context.Context, row rows.Row, worker string, report protocol.Report) (_ rows.Row, err error) {
	if report.Snapshot != "" && row.IsWith(worker, report.Epoch) {
		if committed, err := g.bundles.IsCommitted(ctx, report.Snapshot); !committed {
			return row, cmp.Or(err, rows.ErrNoSnapshot)
		}
	}
	applied := false
	apply := func(r *rows.Row) error {
		err := r.Apply(worker, report)
		if applied = err == nil; applied && report.Refusal != nil {
			_ = noteRefusal(r, report.Refusal.Err()) // it may have ended instead
		}
		return err
	}
	if report.Status.State == engine.Terminated { // which the worker has recorded
		row, _, err = g.microVMs.Change(ctx, row, apply)
	} else {
		row, err = g.change(ctx, row, apply)
	}
	if err == nil && applied && report.Snapshot != "" && row.WantsWorker() {
		go g.placeForNobody(row)
	}
	if vm, cached := g.handles.get(row.ID); cached && err == nil {
		vm.set(row)
	}
	return row, err
}

// absorb is store for the report that comes with an answer. It stores only what a caller could see, and it cannot fail,
// since the worker sends its own reports until they are stored.
func (g *Gateway) absorb(ctx context.Context, row rows.Row, worker string, report protocol.Report) rows.Row {
	if report.ID != row.ID || !isNews(&row, report) {
		return row
	}
	if row.Revocable { // the worker has claimed it since
		if latest, err := g.microVMs.Get(ctx, row.ID); err == nil {
			row = latest
		}
	}
	stored, err := g.store(ctx, row, worker, report)
	if unstored := stored; err != nil && unstored.Apply(worker, report) == nil && unstored.Worker != "" {
		return unstored
	}
	return stored
}

func isNews(row *rows.Row, report protocol.Report) bool {
	return report.Refusal != nil || report.Snapshot != "" || report.Status.State != row.Status.State || report.Status.Reason != row.Status.Reason ||
		!report.Deadline.Equal(row.Deadline) || !bytes.Equal(report.Sealed.Data, row.Launch.Sealed.Data)
}

func (g *Gateway) claim(ctx context.Context, peer identity.Peer, tenure protocol.Tenure) (protocol.None, error) {
	row, err := g.microVMs.Get(ctx, tenure.ID)
	if err == nil {
		_, err = g.change(ctx, row, func(r *rows.Row) error { return r.Claim(peer.Worker, tenure.Epoch) })
	}
	return protocol.None{}, err
}
