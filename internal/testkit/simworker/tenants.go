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

// tenant is a MicroVM from its offer until a gateway says that it may be forgotten. [Worker.mu] guards it.
type tenant struct {
	protocol.Tenure
	image, owner string
	ticket       []byte
	state        engine.State
	started      bool
	deadline     time.Time
	snapshot     string
}

func newTenant(record engine.Record, epoch int64) *tenant {
	return &tenant{
		Tenure: protocol.Tenure{ID: record.ID, Epoch: epoch}, image: record.ImageARN, owner: record.Launch.Owner.ID,
		state: engine.Pending, started: record.Progress.Started, deadline: record.Deadline,
	}
}

// Has reports whether the MicroVM is on this worker.
func (w *Worker) Has(id string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.tenants[id] != nil
}

// Count is how many MicroVMs it has.
func (w *Worker) Count() int { return w.load().MicroVMs }

// Hold gives the worker a running MicroVM with no offer. It returns the report that the caller must apply to the row.
func (w *Worker) Hold(record engine.Record, epoch int64) protocol.Report {
	w.mu.Lock()
	defer w.mu.Unlock()
	t := newTenant(record, epoch)
	t.state, t.started, w.tenants[t.ID] = engine.Running, true, t
	return *w.reportLocked(t)
}

func (w *Worker) arrive(offer protocol.Offer) (_ *protocol.Report, err error) {
	t := newTenant(offer.Record, offer.Epoch)
	t.ticket = offer.Ticket
	if err := w.register(t); err != nil {
		return nil, err
	}
	if err = w.Fetch(offer.Version.Image.Bundle.ID); err == nil && offer.Snapshot != "" {
		if _, err = Call(w.ctx, w, protocol.OpenBundle, offer.Snapshot); err == nil {
			_, err = Call(w.ctx, w, protocol.Claim, t.Tenure)
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil {
		delete(w.tenants, t.ID)
		return nil, err
	}
	if offer.Snapshot == "" {
		w.record(t, engine.EventLaunched)
	}
	w.laterLocked(t, engine.Pending, func() { w.startLocked(t) })
	return w.reportLocked(t), nil
}

func (w *Worker) register(t *tenant) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if earlier := w.tenants[t.ID]; w.disowned[t.Tenure] || earlier != nil && earlier.Epoch >= t.Epoch {
		return ErrLate
	}
	w.tenants[t.ID] = t
	return nil
}

// laterLocked takes a step, with the lock held, if the tenant is still in that state by then.
func (w *Worker) laterLocked(t *tenant, state engine.State, step func()) {
	time.AfterFunc(stepTime, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if t.state == state {
			step()
			w.noteChangeLocked(t)
		}
	})
}

func (w *Worker) startLocked(t *tenant) {
	if t.state = engine.Running; t.started {
		w.record(t, engine.EventResumed)
		return
	}
	t.started = true
	w.record(t, engine.EventStarted)
	w.lines.Lines().Write(logs.Line{Source: t.image, MicroVM: t.ID, Time: time.Now(), Stream: string(runtime.Stdout), Text: "The app is listening on port 8080."})
}

func (w *Worker) suspendLocked(t *tenant) {
	if !t.state.IsLive() || t.state == engine.Suspending {
		return
	}
	t.state, t.started = engine.Suspending, true
	w.noteChangeLocked(t)
	go func() {
		snapshot, err := w.upload(w.ctx, false)
		for err != nil && bounded.Sleep(w.ctx, retryInterval) {
			snapshot, err = w.upload(w.ctx, false)
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		if t.state == engine.Suspending {
			t.snapshot = snapshot
			w.record(t, engine.EventSuspended)
			w.noteChangeLocked(t)
		}
	}()
}

func (w *Worker) terminateLocked(t *tenant) {
	if t.state.IsLive() {
		t.state = engine.Terminating
		w.laterLocked(t, engine.Terminating, func() {
			t.state = engine.Terminated
			w.record(t, engine.EventTerminated)
		})
	}
}

func (w *Worker) record(t *tenant, kind engine.EventKind) {
	w.lines.Record(t.image, t.owner, t.ID, monitor.EventMoment(engine.Event{Kind: kind, Took: stepTime}))
}

func (w *Worker) reportLocked(t *tenant) *protocol.Report {
	w.sequence++
	return &protocol.Report{
		Tenure: t.Tenure, Sequence: incarnation<<sequenceBits | w.sequence, Status: engine.Status{State: t.state},
		Progress: engine.StoredProgress{Started: t.started, Guest: "guest-" + t.ID}, Deadline: t.deadline, Snapshot: t.snapshot,
	}
}

func (w *Worker) noteChangeLocked(t *tenant) {
	w.changed[t] = struct{}{}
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
	tenants, reports := w.takeChanged()
	if len(reports) == 0 {
		return nil
	}
	verdicts, err := Call(w.ctx, w, protocol.Tell, reports)
	w.mu.Lock()
	defer w.mu.Unlock()
	for i, t := range tenants {
		switch {
		case err != nil:
			w.noteChangeLocked(t)
		case verdicts[i] == protocol.End:
			w.terminateLocked(t)
		case verdicts[i] == protocol.Forget && w.tenants[t.ID] == t:
			delete(w.tenants, t.ID)
		}
	}
	return err
}

func (w *Worker) takeChanged() (tenants []*tenant, reports []protocol.Report) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for t := range w.changed {
		if len(tenants) == maxReports {
			bounded.Signal(w.unreported)
			break
		}
		tenants, reports = append(tenants, t), append(reports, *w.reportLocked(t))
		delete(w.changed, t)
	}
	return tenants, reports
}
