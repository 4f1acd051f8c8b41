package engine

import (
	"cmp"
	"time"

	"github.com/sandpit/sandpit/internal/util/bounded"
)

// deadlineRetryInterval is how long a MicroVM runs on if it could not be suspended at its deadline.
const deadlineRetryInterval = time.Minute

// Deadline is when the MicroVM is terminated or, with SuspendAtDeadline, suspended.
func (vm *MicroVM) Deadline() time.Time { return vm.current().deadline }

// ExpiresAt is when a suspended MicroVM ends unless it is resumed first. It is zero if only its deadline ends it.
func (vm *MicroVM) ExpiresAt() time.Time {
	if cur := vm.current(); cur.state == Suspended {
		return cur.expiresAt
	}
	return time.Time{}
}

// outlastsDeadline reports whether the deadline counts only while the MicroVM runs.
func (l *Launch) outlastsDeadline() bool { return l.SuspendAtDeadline || l.MaxSuspended > 0 }

// SetDeadline moves the deadline, earlier or later. It is refused if it cannot be stored.
func (vm *MicroVM) SetDeadline(deadline time.Time) error {
	err := vm.storeThenApply(vm.engine.writer.untilStalled(), func(state State, p *progress) (State, error) {
		if state.isEnding() {
			return state, ErrTerminated
		}
		p.deadline = deadline
		if vm.outlastsDeadline() { // what ends a suspended one is its time suspended, so that starts again
			p.expiresAt = time.Now().Add(vm.MaxSuspended)
		}
		return state, nil
	})
	bounded.Signal(vm.rescheduled)
	if err == nil && vm.runCtx.Err() != nil { // the old deadline came during the write
		return ErrTerminated
	}
	return err
}

// terminateAtDeadline has a timer of its own, which cuts a step short.
func (vm *MicroVM) terminateAtDeadline() (stop func() bool) {
	if vm.SuspendAtDeadline {
		return func() bool { return false }
	}
	return time.AfterFunc(time.Until(vm.Deadline()), func() {
		cur := vm.current()
		counts := !vm.outlastsDeadline() || cur.state == Running
		if counts && time.Until(cur.deadline) <= 0 { // it may just have been moved
			vm.end(ending{cause: ByLifetime, reason: reasonLifetime, callHook: true})
		}
	}).Stop
}

// suspendDue is nil unless the MicroVM is running, and is to be suspended at its deadline.
func (vm *MicroVM) suspendDue(cur shared) <-chan time.Time {
	if cur.state != Running || !vm.SuspendAtDeadline {
		return nil
	}
	return time.After(max(time.Until(cur.deadline), time.Until(vm.deadlineRetry)))
}

// suspendAtDeadline never falls back on terminating: a full disk must not cost a workspace.
func (vm *MicroVM) suspendAtDeadline() {
	if time.Until(vm.Deadline()) > 0 {
		return
	}
	vm.deadlineRetry = time.Now().Add(deadlineRetryInterval)
	if err := vm.requestSuspend(ByLifetime); err != nil && vm.runCtx.Err() == nil {
		vm.emit(Event{Kind: EventTrouble, Err: explain(err, notSuspended)})
	}
}

// renewDeadline gives a MicroVM that has been resumed at least a whole lifetime again, unless a restart of `dev` resumed it.
func (vm *MicroVM) renewDeadline(p *progress) {
	lifetime := vm.Lifetime
	if !p.source.owesRun { // a fork's first start is no resume
		lifetime = cmp.Or(vm.Renewal, lifetime)
	}
	if renewed := time.Now().Add(lifetime); vm.outlastsDeadline() && p.cause != ByShutdown && renewed.After(p.deadline) {
		p.deadline = renewed
	}
}
