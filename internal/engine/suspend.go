package engine

import (
	"context"
	"time"

	"github.com/sandpit/sandpit/internal/snapshot"
)

const notSuspended = "could not be suspended, and runs on"

// Suspend saves the MicroVM to disk. During a start or a suspend it is queued, and on a
// suspended MicroVM it does nothing. It is refused if it cannot be stored.
func (vm *MicroVM) Suspend() error { return vm.requestSuspend(ByRequest) }

func (vm *MicroVM) requestSuspend(cause Cause) error {
	if vm.Status().State == Running {
		if err := vm.checkSnapshotRoom(); err != nil {
			return err
		}
	}
	return vm.storeThenApply(vm.engine.writer.untilStalled(), func(state State, p *progress) (State, error) {
		switch {
		case state == Running:
			p.cause = cause
			return Suspending, nil
		case p.moving && cause == ByRequest && !state.isEnding(): // it leaves all the same, but then stays suspended
			p.moving = false
			return state, nil
		case state == Suspended, cause == ByIdleness, cause == ByLifetime:
			return state, errUnchanged
		case state.isEnding():
			return state, ErrTerminated
		default:
			p.queued = Suspending
			return state, nil
		}
	})
}

// suspend is the step from Suspending to Suspended.
func (vm *MicroVM) suspend() error {
	vm.drainTraffic()
	if err := vm.hookOrReport(HookSuspend, "It is suspended all the same."); err != nil {
		return err
	}
	halt := vm.suspendToSnapshot
	if !vm.engine.HasSnapshots() {
		halt = vm.suspendInMemory
	}
	if err := halt(); err != nil {
		return err
	}
	vm.deadlineRetry = time.Time{}
	vm.finish(Suspended, Event{Kind: EventSuspended, Cause: vm.current().cause})
	return nil
}

// suspendToSnapshot keeps the guest until both the snapshot and the record are on disk, since it is the only safe copy until then.
func (vm *MicroVM) suspendToSnapshot() error {
	if err := vm.snapshot().Create(); err != nil {
		return err
	}
	if err := vm.takeSnapshot(vm.runCtx, vm.snapshot()); err != nil {
		return err
	}
	if err := vm.snapshot().Sync(); err != nil {
		return err
	}
	if err := vm.storeThenApply(vm.runCtx, vm.setSource(fromSnapshot)); err != nil {
		return err
	}
	vm.standbyOrStop()
	return nil
}

func (vm *MicroVM) suspendInMemory() error {
	if err := withTimeout(vm.runCtx, controlTimeout, vm.guest.pausable.Pause); err != nil {
		return err
	}
	vm.applyThenStore(vm.setSource(fromGuest)) // no other engine could adopt it anyway
	return nil
}

// setSource is stored before the state becomes Suspended. As on AWS, the idle policy's limit applies only if the policy suspended it.
func (vm *MicroVM) setSource(kind sourceKind) change {
	return func(state State, p *progress) (State, error) {
		p.source, p.expiresAt = source{kind: kind, owesResume: true}, time.Time{}
		if vm.outlastsDeadline() {
			p.expiresAt = time.Now().Add(vm.MaxSuspended)
		} else if p.cause == ByIdleness {
			p.expiresAt = time.Now().Add(vm.Idle.MaxSuspended)
		}
		return state, nil
	}
}

// undoSuspend is the step after a failed suspend. Nothing is lost: the app gets its resume hook, and runs on.
func (vm *MicroVM) undoSuspend(cause error) error {
	_ = vm.snapshot().Remove() // the record still points to the guest
	if err := vm.continueGuest(); err != nil {
		return err
	}
	if _, err := activityOf(vm.runCtx, vm.guest); err != nil { // with no resume hook, nothing else would show that it answers
		return err
	}
	if err := vm.hookOrReport(HookResume, "It runs on all the same."); err != nil {
		return err
	}
	vm.finish(Running, Event{Kind: EventTrouble, Err: explain(cause, notSuspended)})
	return nil
}

// checkSnapshotRoom refuses early what takeSnapshot would refuse after the suspend hook.
func (vm *MicroVM) checkSnapshotRoom() error {
	if !vm.engine.HasSnapshots() {
		return nil
	}
	return vm.engine.CheckDiskRoom(vm.snapshotEstimate())
}

// takeSnapshot fills a directory that exists. It may leave the guest halted, whether or not it fails.
func (vm *MicroVM) takeSnapshot(ctx context.Context, target snapshot.Snapshot) error {
	release, err := vm.engine.disk.admit(vm.snapshotEstimate())
	if err != nil {
		return err
	}
	defer release()
	vm.halted = true
	return withTimeout(ctx, snapshotTimeout, func(ctx context.Context) error { return vm.guest.savable.Snapshot(ctx, target.Dir) })
}

// snapshot returns the MicroVM's own snapshot, which need not exist.
func (vm *MicroVM) snapshot() snapshot.Snapshot { return vm.store().Suspended(vm.ID) }
