package worker

import (
	"cmp"
	"errors"
	"reflect"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	// reportDelay lets the steps of a launch share one report, and keeps that out of the launch's way.
	reportDelay = 15 * time.Millisecond
	maxReports  = 100
	// sequenceBits is the part of a report's sequence that counts within one incarnation.
	sequenceBits = 40
)

// reportOf returns nil while the MicroVM is arriving. It also begins the upload of one that is suspended.
func (w *Worker) reportOf(t *resident) *protocol.Report {
	if !bounded.IsClosed(t.arrived) {
		return nil
	}
	if t.refusal != nil {
		return &protocol.Report{Tenure: t.tenure(), Refusal: protocol.ErrorOf(t.refusal)}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	record := t.vm.Record()
	settings, err := w.openSettings(record.Launch.Sealed)
	if err != nil { // the gateways cannot open this either, and so fail closed
		settings.Sealed = record.Launch.Sealed
	}
	report := &protocol.Report{
		Tenure: t.tenure(), Sequence: w.self.Incarnation<<sequenceBits | w.reports.Add(1),
		Status: record.Status, Progress: record.Progress, Deadline: record.Deadline, Sealed: settings.Sealed,
	}
	report.Progress.ActiveUntil = time.Time{} // only this worker needs it, and it changes all the time
	if record.Status.State == engine.Suspended {
		report.Status.State, report.Snapshot = engine.Suspending, t.snapshot
		if t.snapshot == "" {
			report.Status.Reason = cmp.Or(uploadReason(t.uploadErr), report.Status.Reason)
			w.beginUploadLocked(t)
		}
	}
	return report
}

// keepReporting runs until Close.
func (w *Worker) keepReporting() {
	select {
	case <-w.joined:
	case <-w.ctx.Done():
		return
	}
	for {
		select {
		case <-w.unreported:
		case <-w.ctx.Done():
			return
		}
		time.Sleep(reportDelay)
		for more := true; more && w.ctx.Err() == nil; {
			var err error
			if more, err = w.reportSome(); err != nil { // the heartbeats tell the operator
				time.Sleep(retryInterval)
			}
		}
	}
}

func (w *Worker) reportSome() (more bool, err error) {
	taken, more := w.takeChanged()
	err = w.report(taken)
	return more || err != nil, err
}

// report sends one batch, and follows its verdicts.
func (w *Worker) report(taken []*resident) error {
	var residents []*resident
	var reports []protocol.Report
	for _, t := range taken {
		if report := w.reportOf(t); report != nil && !t.hasTold(*report) {
			residents, reports = append(residents, t), append(reports, *report)
		}
	}
	if len(reports) == 0 {
		return nil
	}
	verdicts, err := call(w.ctx, w.link, protocol.Tell, reports)
	if err == nil && len(verdicts) != len(reports) {
		err = errors.New("the gateway did not answer every report")
	}
	for i, t := range residents {
		if err != nil {
			w.noteChange(t)
		} else {
			w.follow(t, reports[i], verdicts[i])
		}
	}
	return err
}

func (w *Worker) takeChanged() (taken []*resident, more bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for t := range w.changed {
		if len(taken) == maxReports {
			return taken, true
		}
		if delete(w.changed, t); w.residents[t.id] == t {
			taken = append(taken, t)
		}
	}
	return taken, false
}

func (w *Worker) follow(t *resident, report protocol.Report, verdict protocol.Verdict) {
	t.mu.Lock()
	defer t.mu.Unlock()
	report.Sequence, t.told = 0, &report
	switch verdict {
	case protocol.Forget:
		t.unwant()
		go w.forget(t)
	case protocol.End:
		go func() { _ = t.vm.Terminate() }() // a gateway asks again until it has heard of the end
	case protocol.UploadAgain:
		t.snapshot, t.told = "", nil
		w.beginUploadLocked(t)
	}
}

func (t *resident) hasTold(report protocol.Report) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	report.Sequence = 0
	return reflect.DeepEqual(t.told, &report)
}

func (t *resident) forgetTold() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.told = nil
}
