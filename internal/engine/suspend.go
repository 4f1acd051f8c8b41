package engine

import (
	"context"
	"time"

	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/snapshot"
)

const notSuspended = "could not be suspended, and runs on"

func (vm *MicroVM) suspend(cause Cause) {
	vm.cutOffTraffic()
	err := vm.hook(HookSuspend, nil)
	if err == nil {
		err = vm.putAway(cause)
	}
	if err == nil {
		vm.settleInPlace(Suspended, Event{Kind: EventSuspended, Cause: cause})
		return
	}
	if vm.endIfFinal(err) {
		return
	}

	// Nothing is lost to a full disk: the app is told that it goes on.
	_ = vm.snapshot().Remove()
	runsOn := vm.retryGuest(func() error {
		if err := vm.continueGuest(); err != nil {
			return err
		}
		if _, err := activityOf(vm.working, vm.guest); err != nil { // with no resume hook, nothing else would find out
			return err
		}
		return vm.hook(HookResume, nil)
	})
	if runsOn {
		vm.settleInPlace(Running, Event{Kind: EventTrouble, Err: explain(err, notSuspended)})
	}
}

// putAway saves the guest and frees it or, without snapshots, pauses it.
func (vm *MicroVM) putAway(cause Cause) error {
	savable, ok := vm.guest.(runtime.Savable)
	if !ok {
		if err := withTimeout(vm.working, controlTimeout, vm.guest.(runtime.Pausable).Pause); err != nil {
			return err
		}
		_ = vm.apply(vm.working, vm.suspension(cause)) // no other engine could carry it on anyway
		return nil
	}
	if err := vm.snapshot().Create(); err != nil {
		return err
	}
	if err := vm.takeSnapshot(vm.working, vm.snapshot()); err != nil {
		return err
	}
	// The guest is the only safe copy until both the snapshot and the record of it are on disk.
	if err := vm.snapshot().Commit(); err != nil {
		return err
	}
	if err := vm.commit(vm.working, vm.suspension(cause)); err != nil {
		return err
	}
	vm.dozeOrStop(savable, cause)
	return nil
}

// suspension makes the snapshot what the MicroVM continues from. The policy's limit applies only if the policy did the suspending, as on AWS.
func (vm *MicroVM) suspension(cause Cause) func(*progress) error {
	return func(p *progress) error {
		p.holder, p.expiresAt = "", time.Time{}
		if cause == ByIdleness {
			p.expiresAt = time.Now().Add(vm.Idle.MaxSuspended)
		}
		return nil
	}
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
	return withTimeout(ctx, snapshotTimeout, func(ctx context.Context) error { return vm.guest.(runtime.Savable).Snapshot(ctx, target.Dir) })
}

// continueGuest lets a halted guest run again, and lets in the traffic that a copy has held.
func (vm *MicroVM) continueGuest() error {
	if vm.halted {
		ctx, cancel := vm.withHookGrace()
		defer cancel()
		if err := withTimeout(ctx, controlTimeout, vm.guest.(runtime.Savable).Continue); err != nil {
			return err
		}
		vm.halted = false
	}
	vm.update(func() {
		if vm.copying {
			vm.copying, vm.cutOff = false, false
		}
	})
	return nil
}

func (vm *MicroVM) snapshot() snapshot.Snapshot { return vm.engine.options.Snapshots.Suspended(vm.ID) }
