package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sandpit/sandpit/internal/util/bounded"
)

// This file is for a fleet, whose MicroVMs move from one engine to another while they are suspended.

var (
	// ErrMoved refuses a call on a MicroVM that has left. The call has done nothing, and may be repeated where the MicroVM is now.
	ErrMoved = errors.New("the MicroVM has left this machine")
	// ErrResumed is a MicroVM that cannot leave, since it is no longer suspended.
	ErrResumed = errors.New("the MicroVM has been resumed")
	// ErrPresent refuses to receive a MicroVM that is here already, even if it has ended or left, until Forget.
	ErrPresent = errors.New("the MicroVM is on this machine already")
)

// Receive starts a MicroVM from a record that was made elsewhere: a launch, or a resume for that cause. The snapshot that
// the record names must be in the store. Claim is called once there is room, and may refuse.
// If Receive fails, nothing has run, and the snapshot is left to the caller. Only the journal or the endpoint can fail after the claim.
func (e *Engine) Receive(record Record, version *Version, cause Cause, claim func() error) (*MicroVM, error) {
	defer e.ids.Take(record.ID)()
	switch {
	case e.Get(record.ID) != nil:
		return nil, ErrPresent
	case record.Status.State.isEnding(): // it would start afresh from its image
		return nil, ErrTerminated
	case record.Progress.Guest != "":
		return nil, fmt.Errorf("%s cannot be received, since its memory is in a guest and not in a snapshot", record.ID)
	case record.Progress.Moving:
		cause = ByShutdown
	}
	record.Status, record.Progress.Moving, record.Progress.Leaving = Status{State: Pending}, false, false
	vm := e.fromRecord(record, version)
	vm.cause = cause
	if err := e.claimAndStore(vm, claim); err != nil {
		vm.stopGuest()
		vm.releaseMemory()
		vm.markDone()
		return nil, err
	}
	e.spawn(vm, func() {
		if !record.NamesSnapshot() { // otherwise it has been announced elsewhere
			vm.emit(Event{Kind: EventLaunched})
		}
	})
	return vm, nil
}

// claimAndStore finds both memory and a place first, since a claim cannot be taken back.
func (e *Engine) claimAndStore(vm *MicroVM, claim func() error) error {
	if err := vm.reserve(); err != nil {
		return err
	}
	if err := e.admit([]*MicroVM{vm}); err != nil {
		return err
	}
	err := claim()
	if err == nil {
		err = e.openAndStore([]*MicroVM{vm})
	}
	if err != nil {
		e.releaseSlot(vm)
		e.tasks.Done()
	}
	return err
}

// Move suspends a running MicroVM so that it can continue elsewhere. Calls into it wait until it has left, and
// a failed hook does not end it. In any other state it does nothing.
func (vm *MicroVM) Move() error {
	return vm.storeThenApply(vm.engine.writer.untilStalled(), func(state State, p *progress) (State, error) {
		if state != Running {
			return state, errUnchanged
		}
		p.cause, p.moving = ByShutdown, true
		return Suspending, nil
	})
}

// Leave links a suspended MicroVM's snapshot into dir, and calls send, whose context ends if the MicroVM is resumed or terminated.
// If neither has happened by the time that succeeds, it will never run here again, even after a crash. Calls then
// fail with [ErrMoved], Terminate too, and no timer ends it: only Forget is left. A repeat is safe, with an empty dir.
func (vm *MicroVM) Leave(ctx context.Context, dir string, send func(context.Context) error) error {
	var before shared
	err := vm.runJobEvenIfMoving(ctx, func() error {
		if before = vm.current(); before.state != Suspended {
			return ErrResumed
		}
		return vm.snapshot().LinkTo(vm.engine.options.Snapshots.SnapshotAt(dir))
	})
	if err != nil {
		return err
	}
	untilChange, cancel := bounded.UntilClosed(ctx, before.changed)
	defer cancel()
	if err = send(untilChange); err == nil && !before.leaving {
		err = vm.storeThenApply(vm.runCtx, func(state State, p *progress) (State, error) {
			if bounded.IsClosed(before.changed) {
				return state, ErrResumed
			}
			p.leaving = true
			return state, nil
		})
	}
	switch cur := vm.current(); {
	case cur.leaving:
		return err
	case cur.state.isEnding():
		return ErrTerminated
	case bounded.IsClosed(before.changed):
		return ErrResumed
	default:
		return err
	}
}

// Abandon ends a MicroVM whose fate has been decided elsewhere. It gets no hook and no event, and it may have left.
func (vm *MicroVM) Abandon() {
	vm.end(ending{cause: ByRequest, reason: reasonSuccess, evenIfLeft: true})
}

// Forget frees all that is left of a MicroVM, and its record, so that its id may be received again. It abandons one that has not ended.
func (e *Engine) Forget(vm *MicroVM) error {
	vm.Abandon()
	select {
	case <-vm.settled:
	case <-e.closed.Done():
		return ErrClosed
	}
	e.mu.Lock()
	e.terminated = slices.DeleteFunc(e.terminated, func(other *MicroVM) bool { return other == vm })
	e.mu.Unlock()
	return e.drop(vm)
}

// CopyTo writes the MicroVM's memory and disk to dir, for a fork or a save that is made elsewhere.
func (vm *MicroVM) CopyTo(ctx context.Context, dir string) (owesResume bool, err error) {
	if err := vm.checkSnapshotRoom(); err != nil {
		return false, err
	}
	err = vm.runJob(ctx, func() error {
		owesResume = vm.current().source.owesResume
		return vm.checkAndCopyInto(vm.engine.options.Snapshots.SnapshotAt(dir))
	})
	return owesResume, err
}

// RenewEgress asks [Options.Egress] again what a running MicroVM may reach, and cuts the connections that it has opened.
func (vm *MicroVM) RenewEgress(ctx context.Context) error {
	return vm.runJob(ctx, func() error {
		if vm.guest == nil {
			vm.stopGuest() // a standby guest would continue with its old grant
		} else {
			vm.guest.savable.ChangeEgress(vm.engine.options.Egress(vm.Version.Image, vm))
		}
		return nil
	})
}

// Record is what would be stored now, with the status that callers see.
func (vm *MicroVM) Record() Record {
	cur := vm.current()
	record := vm.record(cur)
	record.Status = cur.status()
	return record
}
