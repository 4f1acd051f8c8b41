package engine

import (
	"cmp"
	"fmt"
	"time"
)

// This file applies the engine's rules to the record of a MicroVM that is in no engine, as a fleet's are while suspended.

// NewRecord is that of a launch which has yet to start.
func NewRecord(image *Image, launch Launch) Record {
	record := Record{
		ID: newID(), ImageARN: image.ARN, ImageVersion: image.Version, StartedAt: time.Now(), Launch: launch,
		Status: Status{State: Pending}, Progress: StoredProgress{Payload: launch.Payload},
	}
	record.Launch.Payload, record.Launch.Private, record.Launch.Lifetime = "", Private{}, cmp.Or(launch.Lifetime, MaxLifetime)
	if launch.outlastsDeadline() {
		record.Progress.ExpiresAt = record.StartedAt.Add(launch.MaxSuspended)
	}
	return record
}

// NewFork is the record of a suspended copy. OwesResume is that of its snapshot.
func NewFork(image *Image, launch Launch, owesResume bool) Record {
	record := NewRecord(image, launch)
	record.Status.State, record.Progress.Forked, record.Progress.OwesResume = Suspended, true, owesResume
	return record
}

// CheckCopy is the first part of [MicroVM.CopyTo], for a record that names a snapshot.
func (r Record) CheckCopy() (owesResume bool, err error) {
	if r.Progress.AppExit != nil {
		return false, errCopyExited
	}
	return sourceOf(r.Progress, Image{}).owesResume, nil
}

// CurrentDeadline is [MicroVM.Deadline].
func (r Record) CurrentDeadline() time.Time {
	return cmp.Or(r.Deadline, r.StartedAt.Add(cmp.Or(r.Launch.Lifetime, MaxLifetime)))
}

// SetDeadline is [MicroVM.SetDeadline].
func (r *Record) SetDeadline(deadline time.Time) {
	r.Deadline = deadline
	if r.Launch.outlastsDeadline() {
		r.Progress.ExpiresAt = time.Now().Add(r.Launch.MaxSuspended)
	}
}

// Expiry is when and why the MicroVM ends if it stays suspended.
func (r Record) Expiry() (at time.Time, reason string) {
	at, reason = r.Progress.ExpiresAt, reasonLifetime
	if deadline := r.CurrentDeadline(); at.IsZero() || !r.Launch.outlastsDeadline() && deadline.Before(at) {
		at = deadline
	}
	if exit := r.Progress.AppExit; exit != nil && exit.KeptUntil.Before(at) {
		at, reason = exit.KeptUntil, fmt.Sprintf(reasonExit, exit.Code)
	}
	return at, reason
}

// End makes it Terminated, and drops what may hold secrets. An empty reason is that of a caller's request.
func (r *Record) End(reason string) {
	r.Status = Status{State: Terminated, Reason: cmp.Or(reason, reasonSuccess), TerminatedAt: time.Now()}
	r.Progress, r.Launch.Private, r.Launch.Sealed, r.Previews = StoredProgress{}, Private{}, Sealed{}, nil
}

// EndCause is that of a MicroVM which [Record.End] has ended. Before is its progress until then.
func (s Status) EndCause(before StoredProgress) Cause {
	switch {
	case s.Reason == reasonSuccess:
		return ByRequest
	case s.Reason == reasonLifetime && before.Idled:
		return ByIdleness
	case s.Reason == reasonLifetime:
		return ByLifetime
	case before.AppExit != nil && s.Reason == fmt.Sprintf(reasonExit, before.AppExit.Code):
		return ByExit
	}
	return ByFailure
}

// EndReason is that of a MicroVM which is Terminating or Terminated.
func (r Record) EndReason() string {
	return cmp.Or(r.Status.Reason, r.Progress.EndReason, reasonSuccess)
}
