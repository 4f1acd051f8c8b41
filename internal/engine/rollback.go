package engine

import (
	"errors"

	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// endOrRollBack is end, unless the MicroVM has lost its guest through no fault of its app, and the snapshot from which it was
// last resumed has been kept. It then becomes suspended there, and its status says so. Only its own goroutine may call it.
func (vm *MicroVM) endOrRollBack(how ending) (rolledBack bool) {
	previous := vm.store().Previous(vm.ID)
	_, isHook := errors.AsType[*HookError](how.err)
	if how.cause != ByFailure || isHook || vm.current().source.kind != fromGuest || vm.runCtx.Err() != nil || !previous.Exists() {
		vm.end(how)
		return false
	}
	vm.stopGuest()
	vm.update(func() { vm.copying = false })
	takenAt := previous.TakenAt().Format("2006-01-02 15:04:05 MST")
	for retries := 0; ; retries++ {
		err := vm.continueFrom(previous)
		if err == nil {
			break
		}
		if retries == 0 {
			vm.emit(Event{Kind: EventTrouble, Err: explain(err, "lost its guest, and cannot go back to its last suspend yet")})
			vm.update(func() { vm.unreachable = reasonUnreachable })
		}
		if vm.sleep(retryInterval) != nil { // the next engine finds the guest lost too
			return true
		}
	}
	vm.finish(Suspended, Event{
		Kind:   EventTrouble,
		Err:    fault.Unavailable.Because(how.err, "lost its guest, and has gone back to its suspend of %s, without all that it did after that", takenAt),
		Advice: "It stays suspended until you resume it.",
	})
	return true
}

// continueFrom makes a copy of a snapshot the MicroVM's source.
func (vm *MicroVM) continueFrom(earlier snapshot.Snapshot) error {
	if err := vm.snapshot().Remove(); err != nil {
		return err
	}
	if err := earlier.LinkTo(vm.snapshot()); err != nil {
		return err
	}
	return vm.storeThenApply(vm.runCtx, func(_ State, p *progress) (State, error) {
		p.cause, p.queued = ByFailure, ""
		return vm.setSource(fromSnapshot)(Suspending, p)
	})
}
