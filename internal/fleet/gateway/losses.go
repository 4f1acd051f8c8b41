package gateway

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandpit/sandpit/internal/fleet/kubernetes"
	"github.com/sandpit/sandpit/internal/fleet/rows"
)

const (
	// judges bounds the calls about workers that are under way.
	judges = 16
	// podCheckFactor times [Options.LostAfter] is how often the pod of a worker that is not silent is looked for.
	podCheckFactor = 3
)

// judgeWorkers gives up those that are gone, and deals with their MicroVMs. Every gateway does, and they need not agree.
func (g *Gateway) judgeWorkers(ctx context.Context) error {
	view := g.members.view.Load()
	if g.db.IsDown() {
		return nil
	}
	var work errgroup.Group
	work.SetLimit(judges)
	for _, m := range view.byID {
		if w := m.info(); w.Lost {
			work.Go(func() error { return g.clearLost(ctx, w) })
		} else if w.Silent > silentAfter {
			// Silence counts only for as long as this gateway could have stored a heartbeat.
			work.Go(func() error { return g.judge(ctx, m, min(w.Silent, view.steadyFor())) })
		} else if g.options.Cluster != nil && time.Since(m.podCheckedAt) > podCheckFactor*g.options.LostAfter {
			m.podCheckedAt = time.Now()
			work.Go(func() error { return g.checkPod(ctx, w) })
		}
	}
	return work.Wait()
}

// judge gives a worker up if its pod is gone, or if it has been silent for long and its pod is not ready.
// If Kubernetes cannot say, or the worker still answers, it does nothing.
func (g *Gateway) judge(ctx context.Context, m *member, silent time.Duration) error {
	w, limit := m.info(), g.options.LostAfter
	if g.options.Cluster != nil && w.Pod.UID != "" {
		switch state, err := g.options.Cluster.State(ctx, w.Pod); {
		case err != nil:
			g.clusterFailedAt.Store(new(time.Now()))
			return err
		case state == kubernetes.Ready, g.clusterJustFailed():
			return nil
		case state == kubernetes.Gone:
			limit = silentAfter
		}
	}
	if silent < limit {
		return nil
	}
	if _, unanswered := m.ping(ctx, quickTimeout); unanswered == nil {
		return nil
	}
	marked, err := g.members.table.MarkLost(ctx, w.ID, limit)
	if !marked {
		return err
	}
	g.options.Log.Warn("worker lost", "worker", w.ID, "address", w.Profile.Address, "pod", w.Pod.Name, "silent", w.Silent.Round(time.Second))
	return g.clearLost(ctx, w)
}

// clusterJustFailed gives a worker that could not join again without the API server the time to do so.
func (g *Gateway) clusterJustFailed() bool {
	at := g.clusterFailedAt.Load()
	return at != nil && time.Since(*at) < silentAfter
}

// checkPod gives up a worker that has outlived its pod, as one does whose key has been stolen.
func (g *Gateway) checkPod(ctx context.Context, w *rows.Worker) error {
	if state, err := g.options.Cluster.State(ctx, w.Pod); state != kubernetes.Gone {
		return err
	}
	g.options.Log.Warn("worker lost, since its pod is gone", "worker", w.ID, "address", w.Profile.Address, "pod", w.Pod.Name)
	_, err := g.members.table.MarkLost(ctx, w.ID, -time.Minute) // however lately it was heard
	return err
}

// clearLost may be late: another gateway may have done it, and the worker have joined again and taken new MicroVMs.
func (g *Gateway) clearLost(ctx context.Context, w *rows.Worker) error {
	held, err := g.microVMs.OnLost(ctx, *w)
	for _, row := range held {
		_, err := g.change(ctx, row, func(r *rows.Row) error {
			if w.Drained || r.Epoch != row.Epoch { // which does nothing to another epoch
				return r.Disown(w.ID, row.Epoch)
			}
			return r.Lose(w.ID)
		})
		if err != nil {
			return err
		}
	}
	if err != nil {
		return err
	}
	return g.members.table.Remove(ctx, w.ID)
}
