package worker

import (
	"context"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	drainPoll = 50 * time.Millisecond
	// moveRetry is how long a MicroVM that could not be suspended runs on before the next try.
	moveRetry = 5 * time.Second
	// maxMoving is how many MicroVMs are being moved at a time. The rest go on serving until their turn.
	maxMoving = maxUploads
)

// Drain refuses new work, moves the MicroVMs elsewhere, and leaves the fleet. It returns how many are still here, which is
// none unless it has run out of time. While the database or the bucket is down, it lets them run on.
func (w *Worker) Drain() (left int) {
	w.mu.Lock()
	w.draining.Store(true) // under the lock, so that no offer is half way in
	w.mu.Unlock()
	bounded.Signal(w.beatNow)

	moveAt := time.Now().Add(w.options.DrainWait)
	for deadline := moveAt.Add(w.options.DrainTimeout); ; time.Sleep(drainPoll) {
		residents := w.allResidents()
		if len(residents) == 0 && w.builds.Load() == 0 {
			break
		}
		if time.Now().After(deadline) {
			return len(residents)
		}
		if time.Now().After(moveAt) && w.mayMove.Load() {
			w.moveSome(residents)
		}
	}

	ctx, cancel := context.WithTimeout(w.ctx, beatTimeout)
	defer cancel()
	w.lines.Flush(ctx) // while it is still a member
	w.quit.Store(true)
	_, _ = call(ctx, w.link, protocol.Quit, protocol.Farewell{Incarnation: w.self.Incarnation}) // otherwise its silence has the same effect
	return 0
}

func (w *Worker) moveSome(residents []*resident) {
	var running []*resident
	room := maxMoving
	for _, r := range residents {
		if !bounded.IsClosed(r.arrived) || r.vm == nil {
			continue
		}
		switch r.vm.Status().State {
		case engine.Running:
			running = append(running, r)
		case engine.Suspending, engine.Suspended:
			room--
		}
	}
	for _, r := range running {
		if room > 0 && time.Since(r.movedAt) > moveRetry {
			room, r.movedAt = room-1, time.Now()
			if err := r.vm.Move(); err != nil {
				w.options.Log.Warn("a MicroVM cannot be moved for now", "microvm", r.id, "error", err)
			}
		}
	}
}
