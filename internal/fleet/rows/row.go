// Package rows keeps a fleet's MicroVMs, workers and gateways in its database.
//
// # Never twice
//
// A MicroVM's [Row] names the one worker that may run it, and an epoch. None of these rules needs a clock:
//
//  1. Every write is conditional on the revision that its writer read, and so on the worker and the epoch.
//  2. A launch leaves its worker only after a definite refusal. A timeout is none.
//  3. A MicroVM comes to rest only when its worker has stored its snapshot, and has bound itself never to run it again.
//  4. A resume begins a new epoch. It may be taken back until its worker has claimed it, and nothing runs before that.
//  5. Whatever else a lost worker had is terminated. It never goes back to an older snapshot.
//
// This file has those rules, and is the only one that changes a row's worker.
package rows

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// These are why the fleet itself ends a MicroVM.
const (
	ReasonWorkerLost = "The MicroVM was lost with the machine that it ran on."
	reasonNoWorker   = "The launch failed, since no worker could take it."
)

const (
	// answerTime is how long an offer or a termination may go unreported before a gateway asks after it.
	answerTime = 5 * time.Second
	// maxRefusals is how often a launch or a resume that has been acknowledged is placed again. A move never gives up.
	maxRefusals = 3
	// longestRetry is how far apart the tries of a move become.
	longestRetry = 10 * time.Second
)

// ErrUnchanged is returned by a change that finds nothing to do.
var ErrUnchanged = errors.New("nothing has changed")

// Row is one MicroVM. Its JSON is a stored format.
type Row struct {
	engine.Record `json:"record"`
	Revision      int64 `json:"-"`

	// Version is the bundle of its image's version, and MemoryMiB that of its guest.
	Version   string `json:"version"`
	MemoryMiB int    `json:"memoryMiB"`
	// Copy tells apart the MicroVMs of one fork.
	Copy int `json:"copy,omitempty"`

	// Worker is empty while it is at rest: suspended, waiting for a worker, or terminated.
	Worker     string `json:"worker,omitempty"`
	LastWorker string `json:"lastWorker,omitempty"`
	Epoch      int64  `json:"epoch"`
	// Sequence is that of the worker's last report in this epoch, or zero.
	Sequence int64 `json:"sequence,omitempty"`
	// Revocable marks a resume that its worker has yet to claim.
	Revocable bool `json:"revocable,omitempty"`
	// Snapshot is the bundle of its last suspend. It is spent once the MicroVM has run again, but is kept so that the
	// next suspend need upload only the new layers.
	Snapshot string `json:"snapshot,omitempty"`
	// ByTraffic is the cause of the resume that is under way, and Refusals counts its failures.
	ByTraffic bool `json:"byTraffic,omitempty"`
	Refusals  int  `json:"refusals,omitempty"`
	// Promised marks a launch that was acknowledged to a repeat of its call, before any worker had taken it.
	Promised bool `json:"promised,omitempty"`
}

// New returns the row of a MicroVM that is at rest.
func New(record engine.Record, version *engine.Image) Row {
	return Row{Record: record, Version: version.Bundle.ID, MemoryMiB: version.Size().MemoryMiB}
}

func (r *Row) Tenure() protocol.Tenure { return protocol.Tenure{ID: r.ID, Epoch: r.Epoch} }

// IsWith reports whether the row still names that worker in that epoch.
func (r *Row) IsWith(worker string, epoch int64) bool {
	return worker != "" && r.Worker == worker && r.Epoch == epoch
}

// WantsWorker reports whether it is to run, and has been offered to none.
func (r *Row) WantsWorker() bool { return r.Worker == "" && r.Status.State == engine.Pending }

// IsNewerThan orders two readings of one MicroVM. Those of one revision differ by what workers have said since.
func (r *Row) IsNewerThan(other *Row) bool {
	return cmp.Or(cmp.Compare(r.Revision, other.Revision), cmp.Compare(r.Epoch, other.Epoch), cmp.Compare(r.Sequence, other.Sequence)) > 0
}

// Promise keeps a launch from being withdrawn.
func (r *Row) Promise() error {
	if r.Promised || r.Sequence > 0 || r.Snapshot != "" || r.Status.State != engine.Pending {
		return ErrUnchanged
	}
	r.Promised = true
	return nil
}

// Assign begins an epoch on a worker.
func (r *Row) Assign(worker string) error {
	if !r.WantsWorker() {
		return ErrUnchanged
	}
	r.Worker, r.Epoch, r.Sequence, r.Revocable = worker, r.Epoch+1, 0, r.Snapshot != ""
	return nil
}

// Claim lets a worker run a resume. A repeat is safe.
func (r *Row) Claim(worker string, epoch int64) error {
	if !r.IsWith(worker, epoch) || !r.Status.State.IsLive() {
		return fault.Conflict.Errorf("The MicroVM is no longer this worker's to resume.")
	}
	if !r.Revocable {
		return ErrUnchanged
	}
	r.Revocable = false
	return nil
}

// Revoke takes back a resume that has not been claimed.
func (r *Row) Revoke(worker string, epoch int64) error {
	if !r.Revocable {
		return ErrUnchanged
	}
	return r.Disown(worker, epoch)
}

// Disown follows a worker's word that it does not have the MicroVM, and will not take it.
func (r *Row) Disown(worker string, epoch int64) error {
	switch {
	case !r.IsWith(worker, epoch):
		return ErrUnchanged
	case !r.Status.State.IsLive():
		r.End(r.Progress.EndReason)
	case r.Sequence > 0: // it has run there
		r.End(ReasonWorkerLost)
	default:
		r.release()
	}
	return nil
}

// Lose follows the loss of a worker, which may still be running the MicroVM.
func (r *Row) Lose(worker string) error {
	if r.Worker == worker && !r.Revocable && r.Status.State.IsLive() {
		r.End(ReasonWorkerLost)
		return nil
	}
	return r.Disown(worker, r.Epoch)
}

func (r *Row) release() { r.Worker, r.Sequence, r.Revocable = "", 0, false }

// Refused counts a failure to place a MicroVM whose caller has been answered, and gives up after a few. Why must be fit for that caller.
func (r *Row) Refused(why string) error {
	if !r.WantsWorker() {
		return ErrUnchanged
	}
	r.Refusals++
	r.Status.Reason = "The MicroVM is waiting for a worker. " + why
	if r.Refusals < maxRefusals || r.Progress.Moving {
		return nil
	}
	return r.GiveUp(why)
}

// RefusedForGood is Refused for a failure that every worker would meet. Even a move gives up.
func (r *Row) RefusedForGood(why string) error {
	if !r.WantsWorker() {
		return ErrUnchanged
	}
	r.Progress.Moving = false
	return r.GiveUp(why)
}

// GiveUp ends a launch that has no worker, and leaves a resume suspended.
func (r *Row) GiveUp(why string) error {
	switch {
	case !r.WantsWorker() || r.Progress.Moving:
		return ErrUnchanged
	case r.Snapshot == "":
		r.End(reasonNoWorker + " " + why)
	default:
		r.Status = engine.Status{State: engine.Suspended, Reason: "The MicroVM could not be resumed, and stays suspended. " + why}
	}
	return nil
}

// Wake makes a MicroVM that is suspended want a worker.
func (r *Row) Wake(byTraffic bool) error {
	if r.Status.State != engine.Suspended {
		return ErrUnchanged
	}
	r.Status, r.ByTraffic, r.Refusals = engine.Status{State: engine.Pending}, byTraffic, 0
	return nil
}

// StaySuspended is the reverse of Wake.
func (r *Row) StaySuspended() error {
	if r.Snapshot == "" || !r.WantsWorker() {
		return ErrUnchanged
	}
	r.Status, r.Progress.Moving = engine.Status{State: engine.Suspended}, false
	return nil
}

// Terminate ends a MicroVM that no worker can be running. Any other becomes Terminating, until its worker has reported.
func (r *Row) Terminate() error {
	switch {
	case !r.Status.State.IsLive():
		return ErrUnchanged
	case r.Worker == "" || r.Revocable:
		r.End("")
	default:
		r.Status = engine.Status{State: engine.Terminating}
	}
	return nil
}

// Expire ends a MicroVM that has been at rest for too long.
func (r *Row) Expire() error {
	at, reason := r.Expiry()
	if r.Worker != "" || !r.Status.State.IsLive() || time.Now().Before(at) {
		return ErrUnchanged
	}
	r.End(reason)
	return nil
}

// End is [engine.Record.End], and lets go of its worker and its files.
func (r *Row) End(reason string) {
	r.Record.End(reason)
	r.release()
	r.Snapshot = ""
}

// Apply takes a worker's report, unless that is out of date.
func (r *Row) Apply(worker string, report protocol.Report) error {
	state := report.Status.State
	switch {
	case !r.IsWith(worker, report.Epoch):
		return ErrUnchanged
	case report.Refusal != nil:
		return r.Disown(worker, report.Epoch)
	case report.Sequence <= r.Sequence || r.Revocable:
		return ErrUnchanged
	case state == engine.Terminated:
		r.End(report.Status.Reason)
		return nil
	case !r.Status.State.IsLive() && (report.Snapshot != "" || report.Progress.Leaving):
		r.End(r.Progress.EndReason)
		return nil
	case !r.Status.State.IsLive(), !slices.Contains(heldStates, state):
		return ErrUnchanged
	}
	r.Sequence, r.Status, r.Progress = report.Sequence, engine.Status{State: state, Reason: report.Status.Reason}, report.Progress
	r.Deadline, r.Launch.Sealed = report.Deadline, report.Sealed
	if report.Snapshot != "" {
		r.comeToRest(report.Snapshot)
	}
	return nil
}

// heldStates are those of a MicroVM that has a worker. It is Suspended only once it has left.
var heldStates = []engine.State{engine.Pending, engine.Running, engine.Suspending, engine.Terminating}

func (r *Row) comeToRest(snapshot string) {
	r.LastWorker, r.Snapshot, r.ByTraffic, r.Refusals = r.Worker, snapshot, false, 0
	r.release()
	r.Status.State = engine.Suspended
	if r.Progress.Moving {
		r.Status.State = engine.Pending
	}
	r.Progress.Guest, r.Progress.Queued, r.Progress.Leaving = "", "", false
}

// Verdict tells the worker of a report what to do, given the row as it is after that report.
func (r *Row) Verdict(worker string, report protocol.Report) protocol.Verdict {
	switch {
	case !r.IsWith(worker, report.Epoch):
		return protocol.Forget
	case !r.Status.State.IsLive() && report.Status.State.IsLive():
		return protocol.End
	default:
		return protocol.Keep
	}
}

// dueAt is when a gateway must next look at it, or nil.
func (r *Row) dueAt() *time.Time {
	switch state := r.Status.State; {
	case state == engine.Terminated, r.Sequence > 0 && state != engine.Terminating:
		return nil
	case state == engine.Suspended:
		at, _ := r.Expiry()
		return &at
	case r.WantsWorker():
		return new(time.Now().Add(min(time.Duration(1+r.Refusals/maxRefusals)*time.Second, longestRetry))) // whoever wrote it usually places it sooner
	default:
		return new(time.Now().Add(answerTime))
	}
}
