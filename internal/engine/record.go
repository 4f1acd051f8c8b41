package engine

import (
	"cmp"
	"time"

	"github.com/sandpit/sandpit/internal/snapshot"
)

// RecordKind names the records of MicroVMs in a store.
const RecordKind = "microvm"

// Record is all that another server needs to adopt a MicroVM. Its JSON is a stored format.
type Record struct {
	ID           string         `json:"id"`
	Endpoint     string         `json:"endpoint"`
	ImageARN     string         `json:"imageArn"`
	ImageVersion string         `json:"imageVersion"`
	StartedAt    time.Time      `json:"startedAt"`
	Launch       Launch         `json:"launch"`
	Status       Status         `json:"status"`
	Progress     StoredProgress `json:"progress,omitzero"`
	// Deadline is zero until it has moved from the end of the Launch's Lifetime.
	Deadline time.Time `json:"deadline,omitzero"`
	Previews []Preview `json:"previews,omitempty"`
}

// StoredProgress is the part of a Record that matters only until the MicroVM has ended.
type StoredProgress struct {
	// Started is false until it has first run. Until then Payload is kept for the run hook.
	Started bool   `json:"started,omitempty"`
	Payload string `json:"payload,omitempty"`
	// Forked says that it starts from its own snapshot, and OwesResume that the app there is owed a resume hook.
	// Neither means anything once Started is set.
	Forked     bool `json:"forked,omitempty"`
	OwesResume bool `json:"asleep,omitempty"`
	// Guest is the guest that holds its memory. If a Started MicroVM has none, its own snapshot does.
	Guest string `json:"guest,omitempty"`
	// ActiveUntil is no earlier than its last traffic.
	ActiveUntil time.Time `json:"activeUntil,omitzero"`
	// Idled says that the idle policy began the latest suspend. ExpiresAt is when it ends if it stays suspended.
	Idled     bool      `json:"idled,omitempty"`
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
	Queued    State     `json:"queued,omitempty"`
	AppExit   *AppExit  `json:"appExit,omitempty"`
	// Moving and Leaving are set only in a fleet: see [MicroVM.Move] and [MicroVM.Leave].
	// Leaving outlasts the end, which is then only that of the copy that stayed behind.
	Moving  bool `json:"moving,omitempty"`
	Leaving bool `json:"leaving,omitempty"`
	// EndReason and OwesHook are set while it is Terminating.
	EndReason string `json:"endReason,omitempty"`
	OwesHook  bool   `json:"owesHook,omitempty"`
}

func (vm *MicroVM) record(s shared) Record {
	record := Record{vm.ID, vm.Endpoint, vm.Version.ARN, vm.Version.Version, vm.StartedAt, vm.Launch, Status{State: s.state}, StoredProgress{}, time.Time{}, s.previews}
	if !s.deadline.Equal(vm.StartedAt.Add(vm.Lifetime)) {
		record.Deadline = s.deadline
	}
	if s.state == Terminated {
		record.Status, record.Previews, record.Progress.Leaving = s.status(), nil, s.leaving
		return record
	}
	record.Launch.Sealed = s.sealed
	stored := s.source.stored()
	stored.Idled, stored.ExpiresAt, stored.Queued = s.cause == ByIdleness, s.expiresAt, s.queued
	stored.AppExit, stored.Moving, stored.Leaving = s.appExit, s.moving, s.leaving
	if s.state == Terminating {
		stored.EndReason, stored.OwesHook = s.ending.reason, s.ending.callHook
	}
	if s.source.owesRun {
		stored.Payload = s.payload
	}
	if vm.Idle != nil {
		stored.ActiveUntil = time.Now().Add(vm.Idle.MaxIdle/activitySaves - vm.idleFor())
	}
	record.Progress = stored
	return record
}

// fromRecord is the reverse of record.
func (e *Engine) fromRecord(record Record, version *Version) *MicroVM {
	stored := record.Progress
	p := progress{source: sourceOf(stored, version.Image), queued: stored.Queued, expiresAt: stored.ExpiresAt, appExit: stored.AppExit, previews: record.Previews}
	p.deadline, p.moving, p.leaving = record.CurrentDeadline(), stored.Moving, stored.Leaving
	if stored.Idled {
		p.cause = ByIdleness
	} else if stored.Moving {
		p.cause = ByShutdown
	}
	vm := newMicroVM(e, record.ID, version, record.Launch, record.Status.State, p)
	vm.Endpoint, vm.StartedAt, vm.payload, vm.terminatedAt = record.Endpoint, record.StartedAt, stored.Payload, record.Status.TerminatedAt
	vm.lastActive.Store(int64(min(max(stored.ActiveUntil.Sub(vm.StartedAt), 0), time.Since(vm.StartedAt))))
	if vm.state.isEnding() {
		vm.ending, vm.endSaved = &ending{reason: cmp.Or(stored.EndReason, record.Status.Reason), callHook: stored.OwesHook}, true
		vm.cancelRun()
	}
	return vm
}

// NamesSnapshot reports whether the MicroVM's memory and files are in its own snapshot.
func (r Record) NamesSnapshot() bool { return sourceOf(r.Progress, Image{}).kind == fromSnapshot }

// Ending reports whether a stopped engine had begun to terminate the MicroVM, and why.
func (r Record) Ending(snapshots *snapshot.Store) (reason string, ending bool) {
	if r.Status.State == Terminating {
		return r.Progress.EndReason, true
	}
	return requested.reason, snapshots.HasMarker(r.ID)
}
