package simworker

import (
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	// stepTime is how long a start or a termination takes.
	stepTime = 10 * time.Millisecond
	// These are a real worker's.
	reportDelay, retryInterval, maxReports = 15 * time.Millisecond, 500 * time.Millisecond, 100
	sequenceBits                           = 40
)

// resident is a MicroVM from its offer until a gateway says that it may be forgotten. [Worker.mu] guards it.
type resident struct {
	protocol.Tenure
	image, owner string
	ticket       []byte
	state        engine.State
	started      bool
	deadline     time.Time
	snapshot     string
}

func newResident(record engine.Record, epoch int64) *resident {
	return &resident{
		Tenure: protocol.Tenure{ID: record.ID, Epoch: epoch}, image: record.ImageARN, owner: record.Launch.Owner.ID,
		state: engine.Pending, started: record.Progress.Started, deadline: record.Deadline,
	}
}

// Has reports whether the MicroVM is on this worker.
func (w *Worker) Has(id string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.residents[id] != nil
}

// Count is how many MicroVMs it has.
func (w *Worker) Count() int { return w.load().MicroVMs }

// Hold gives the worker a running MicroVM with no offer. It returns the report that the caller must apply to the row.
func (w *Worker) Hold(record engine.Record, epoch int64) protocol.Report {
	w.mu.Lock()
	defer w.mu.Unlock()
	r := newResident(record, epoch)
	r.state, r.started, w.residents[r.ID] = engine.Running, true, r
	return *w.reportLocked(r)
}

func (w *Worker) arrive(offer protocol.Offer) (_ *protocol.Report, err error) {
	r := newResident(offer.Record, offer.Epoch)
	r.ticket = offer.Ticket
	if err := w.register(r); err != nil {
		return nil, err
	}
	if err = w.Fetch(offer.Version.Image.Bundle.ID); err == nil && offer.Snapshot != "" {
		if _, err = Call(w.ctx, w, protocol.OpenBundle, offer.Snapshot); err == nil {
			_, err = Call(w.ctx, w, protocol.Claim, r.Tenure)
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil {
		delete(w.residents, r.ID)
		return nil, err
	}
	if offer.Snapshot == "" {
		w.record(r, engine.EventLaunched)
	}
	w.laterLocked(r, engine.Pending, func() { w.startLocked(r) })
	return w.reportLocked(r), nil
}

func (w *Worker) register(r *resident) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if earlier := w.residents[r.ID]; w.disowned[r.Tenure] || earlier != nil && earlier.Epoch >= r.Epoch {
		return ErrLate
	}
	w.residents[r.ID] = r
	return nil
}

// laterLocked takes a step, with the lock held, if the resident is still in that state by then.
func (w *Worker) laterLocked(r *resident, state engine.State, step func()) {
	time.AfterFunc(stepTime, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if r.state == state {
			step()
			w.noteChangeLocked(r)
		}
	})
}

func (w *Worker) startLocked(r *resident) {
	if r.state = engine.Running; r.started {
		w.record(r, engine.EventResumed)
		return
	}
	r.started = true
	w.record(r, engine.EventStarted)
	w.lines.Lines().Write(logs.Line{Source: r.image, MicroVM: r.ID, Time: time.Now(), Stream: string(runtime.Stdout), Text: "The app is listening on port 8080."})
}

func (w *Worker) suspendLocked(r *resident) {
	if !r.state.IsLive() || r.state == engine.Suspending {
		return
	}
	r.state, r.started = engine.Suspending, true
	w.noteChangeLocked(r)
	go func() {
		snapshot, err := w.upload(w.ctx, false)
		for err != nil && bounded.Sleep(w.ctx, retryInterval) {
			snapshot, err = w.upload(w.ctx, false)
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		if r.state == engine.Suspending {
			r.snapshot = snapshot
			w.record(r, engine.EventSuspended)
			w.noteChangeLocked(r)
		}
	}()
}

func (w *Worker) terminateLocked(r *resident) {
	if r.state.IsLive() {
		r.state = engine.Terminating
		w.laterLocked(r, engine.Terminating, func() {
			r.state = engine.Terminated
			w.record(r, engine.EventTerminated)
		})
	}
}

func (w *Worker) record(r *resident, kind engine.EventKind) {
	w.lines.Record(r.image, r.owner, r.ID, monitor.EventMoment(engine.Event{Kind: kind, Took: stepTime}))
}

func (w *Worker) reportLocked(r *resident) *protocol.Report {
	w.sequence++
	return &protocol.Report{
		Tenure: r.Tenure, Sequence: incarnation<<sequenceBits | w.sequence, Status: engine.Status{State: r.state},
		Progress: engine.StoredProgress{Started: r.started, Guest: "guest-" + r.ID}, Deadline: r.deadline, Snapshot: r.snapshot,
	}
}

func (w *Worker) noteChangeLocked(r *resident) {
	w.changed[r] = struct{}{}
	bounded.Signal(w.unreported)
}

func (w *Worker) keepReporting() {
	for pause := reportDelay; ; {
		select {
		case <-w.unreported:
		case <-w.ctx.Done():
			return
		}
		time.Sleep(pause)
		if pause = reportDelay; w.reportSome() != nil {
			pause = retryInterval
		}
	}
}

func (w *Worker) reportSome() error {
	residents, reports := w.takeChanged()
	if len(reports) == 0 {
		return nil
	}
	verdicts, err := Call(w.ctx, w, protocol.Tell, reports)
	w.mu.Lock()
	defer w.mu.Unlock()
	for i, r := range residents {
		switch {
		case err != nil:
			w.noteChangeLocked(r)
		case verdicts[i] == protocol.End:
			w.terminateLocked(r)
		case verdicts[i] == protocol.Forget && w.residents[r.ID] == r:
			delete(w.residents, r.ID)
		}
	}
	return err
}

func (w *Worker) takeChanged() (residents []*resident, reports []protocol.Report) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for r := range w.changed {
		if len(residents) == maxReports {
			bounded.Signal(w.unreported)
			break
		}
		residents, reports = append(residents, r), append(reports, *w.reportLocked(r))
		delete(w.changed, r)
	}
	return residents, reports
}
