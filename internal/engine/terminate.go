package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	// hookGrace is how long a copy or an adoption may go on after a call to terminate, so that the app can get its hook.
	hookGrace = 5 * time.Second
	// freeTimeout is how long a MicroVM stays Terminating while its guest and files are freed.
	freeTimeout = 5 * time.Second
	// endSaveTimeout is how long each step of an end waits for its record.
	endSaveTimeout = time.Second
)

// ending is why and how a MicroVM terminates.
type ending struct {
	cause    Cause
	reason   string
	err      error
	advice   string
	callHook bool // honoured only if it was Running
	// evenIfLeft ends the copy that stays behind after [MicroVM.Leave].
	evenIfLeft bool
}

var requested = ending{cause: ByRequest, reason: reasonSuccess, callHook: true}

// Terminate ends the MicroVM, whatever its state, and even on a full disk.
// An error says that this could not be stored, so a crash might undo it.
func (vm *MicroVM) Terminate() error {
	if !vm.end(requested) && vm.current().leaving {
		return ErrMoved
	}
	if err := vm.StoreEnd(); err != nil {
		return fault.Unavailable.Because(err, "The MicroVM is being terminated, but the server's disk could not store that. Repeat the call to be sure.")
	}
	return nil
}

// StoreEnd returns once no crash could bring back a MicroVM that is ending.
func (vm *MicroVM) StoreEnd() error {
	if vm.isEndSaved() {
		return nil
	}
	return vm.storeTermination()
}

// storeTermination saves the record or, failing that, a marker, which works even on a full disk.
func (vm *MicroVM) storeTermination() error {
	ctx := vm.engine.writer.untilStalled()
	if err := vm.storeIfStale(ctx); err == nil {
		return nil
	}
	return vm.engine.writer.do(ctx, func() error {
		if vm.isEndSaved() {
			return nil
		}
		return vm.engine.options.Snapshots.MarkTerminated(vm.ID)
	})
}

func (vm *MicroVM) isEndSaved() bool {
	return vm.current().endSaved || vm.engine.options.Journal == nil
}

// end makes the MicroVM Terminating, without waiting for the disk. It reports false if the MicroVM was ending already, or has left.
func (vm *MicroVM) end(how ending) bool {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	if vm.state.isEnding() || vm.leaving && !how.evenIfLeft {
		return false
	}
	how.callHook = how.callHook && vm.state == Running
	vm.ending, vm.unsaved = &how, true
	_ = vm.transitionLocked(Terminating) // the table allows it from every other state
	vm.cancelRun()
	return true
}

// owesTerminateHook is for a MicroVM that is ending.
func (vm *MicroVM) owesTerminateHook() bool {
	return vm.ending.callHook && vm.Version.Hooks.Enabled(HookTerminate) // ending is never set twice
}

// withHookGrace is the context for a call that leaves the guest unable to take its terminate hook if it is cut short.
func (vm *MicroVM) withHookGrace() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(vm.teardownCtx)
	stop := context.AfterFunc(vm.runCtx, func() {
		if vm.owesTerminateHook() {
			bounded.Sleep(ctx, hookGrace)
		}
		cancel()
	})
	return ctx, func() {
		stop()
		cancel()
	}
}

// tearDown sends the terminate hook, and frees the guest and the snapshot.
func (vm *MicroVM) tearDown() {
	vm.trySaveEnd()
	if vm.owesTerminateHook() && vm.guest != nil && !vm.halted {
		if failure := vm.callHook(vm.teardownCtx, HookTerminate, nil); failure != nil && vm.doneCtx.Err() == nil {
			vm.emit(Event{Kind: EventTrouble, Err: failure, Advice: failure.advice(nil)})
		}
	}
	vm.cancelTeardown()
	if vm.guest == nil {
		vm.killGuest() // it may have one that could not be adopted
	}
	vm.stopGuest()
	vm.releaseMemory()
	vm.metadata = nil
	// A crash undoes an end that is not stored, and the MicroVM then needs its snapshot. An expiry would come again.
	if cause := vm.ending.cause; vm.isEndSaved() || cause == ByLifetime || cause == ByIdleness {
		vm.freeSnapshot()
	}
}

// freeSnapshot removes the snapshot, or tries to set a damaged one aside. A repeat is safe.
func (vm *MicroVM) freeSnapshot() {
	if vm.ending.reason != reasonDamaged {
		_ = vm.snapshot().Remove()
		return
	}
	if !vm.snapshot().Exists() { // the damage was in its image's snapshot
		return
	}
	if dir, err := vm.store().SetAside(vm.ID); err == nil && vm.doneCtx.Err() == nil {
		vm.emit(Event{Kind: EventTrouble, Err: fault.Unavailable.Because(fmt.Errorf("see %s", dir), "its damaged snapshot has been set aside")})
	}
}

// finishTermination makes an ending MicroVM Terminated once its goroutine has freed it.
// If a guest or the disk holds that goroutine up, it kills the guest and does not wait.
func (vm *MicroVM) finishTermination(freed <-chan struct{}) {
	timeout := endSaveTimeout + freeTimeout
	if vm.owesTerminateHook() {
		timeout += hookGrace + vm.Version.Hooks.timeout(HookTerminate)
	}
	if !bounded.ClosedWithin(freed, timeout) {
		vm.engine.tasks.Go(vm.killGuest)
	}
	vm.mu.Lock()
	vm.terminatedAt, vm.unsaved, vm.payload, vm.private = time.Now(), true, "", Private{}
	_ = vm.transitionLocked(Terminated) // it is Terminating
	vm.mu.Unlock()
	vm.emit(Event{Kind: EventTerminated, Cause: vm.ending.cause, Err: vm.ending.err, Advice: vm.ending.advice})
	vm.trySaveEnd()
	vm.markDone()
}

func (vm *MicroVM) trySaveEnd() {
	ctx, cancel := context.WithTimeout(vm.engine.writer.untilStalled(), endSaveTimeout)
	defer cancel()
	_ = vm.storeIfStale(ctx) // saveEnd tries again
}

// saveEnd stores the record of a Terminated MicroVM as soon as the disk allows.
func (vm *MicroVM) saveEnd() {
	for vm.storeIfStale(vm.engine.writer.untilStalled()) != nil {
		if vm.ending.reason == reasonSuccess {
			if err := vm.storeTermination(); err == nil {
				vm.freeSnapshot() // which may be what makes room for the record
			}
		}
		if !bounded.Sleep(vm.engine.closed, retryInterval) {
			return
		}
	}
	vm.freeSnapshot()
	_ = vm.engine.options.Snapshots.RemoveMarker(vm.ID)
}
