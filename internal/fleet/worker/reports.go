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
func (w *Worker) reportOf(r *resident) *protocol.Report {
	if !bounded.IsClosed(r.arrived) {
		return nil
	}
	if r.refusal != nil {
		return &protocol.Report{Tenure: r.tenure(), Refusal: protocol.ErrorOf(r.refusal)}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	record := r.vm.Record()
	settings, err := w.openSettings(record.Launch.Sealed)
	if err != nil { // the gateways cannot open this either, and so fail closed
		settings.Sealed = record.Launch.Sealed
	}
	report := &protocol.Report{
		Tenure: r.tenure(), Sequence: w.self.Incarnation<<sequenceBits | w.reports.Add(1),
		Status: record.Status, Progress: record.Progress, Deadline: record.Deadline, Sealed: settings.Sealed,
	}
	report.Progress.ActiveUntil = time.Time{} // only this worker needs it, and it changes all the time
	if record.Status.State == engine.Suspended {
		report.Status.State, report.Snapshot = engine.Suspending, r.snapshot
		if r.snapshot == "" {
			report.Status.Reason = cmp.Or(uploadReason(r.uploadErr), report.Status.Reason)
			w.beginUploadLocked(r)
		}
	}
	content := *report
	if content.Sequence = 0; !reflect.DeepEqual(content, r.latest) {
		r.latest, r.changedAt = content, report.Sequence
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
	for _, r := range taken {
		if report := w.reportOf(r); report != nil && !r.hasTold() {
			residents, reports = append(residents, r), append(reports, *report)
		}
	}
	if len(reports) == 0 {
		return nil
	}
	verdicts, err := call(w.ctx, w.link, protocol.Tell, reports)
	if err == nil && len(verdicts) != len(reports) {
		err = errors.New("the gateway did not answer every report")
	}
	for i, r := range residents {
		if err != nil {
			w.noteChange(r)
		} else {
			w.follow(r, reports[i], verdicts[i])
		}
	}
	return err
}

func (w *Worker) takeChanged() (taken []*resident, more bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for r := range w.changed {
		if len(taken) == maxReports {
			return taken, true
		}
		if delete(w.changed, r); w.residents[r.id] == r {
			taken = append(taken, r)
		}
	}
	return taken, false
}

func (w *Worker) follow(r *resident, report protocol.Report, verdict protocol.Verdict) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.toldAt = report.Sequence
	switch verdict {
	case protocol.Forget:
		r.unwant()
		go w.forget(r)
	case protocol.End:
		go func() { _ = r.vm.Terminate() }() // a gateway asks again until it has heard of the end
	case protocol.UploadAgain:
		r.snapshot = ""
		w.beginUploadLocked(r)
	}
}

func (r *resident) hasTold() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.toldAt > 0 && r.toldAt >= r.changedAt
}

func (r *resident) forgetTold() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.toldAt = 0
}
