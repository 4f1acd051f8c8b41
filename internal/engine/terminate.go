package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/sandpit/sandpit/internal/runtime"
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
}

var requested = ending{cause: ByRequest, reason: reasonSuccess, callHook: true}

// Terminate ends the MicroVM, whatever its state, and even on a full disk.
// An error says that this could not be stored, so a crash might undo it.
func (vm *MicroVM) Terminate() error {
	vm.end(requested)
	if vm.isEndSaved() {
		return nil
	}
	if err := vm.storeTermination(); err != nil {
		return fault.Unavailable.Because(err, "The MicroVM is being terminated, but the server's disk could not store that. Repeat the call to be sure.")
	}
	return nil
}

// storeTermination falls back on a marker.
func (vm *MicroVM) storeTermination() error {
	ctx := vm.engine.writer.untilStalled()
	if vm.save(ctx) == nil {
		return nil
	}
	return vm.engine.writer.do(ctx, vm.writeMarker)
}

func (vm *MicroVM) isEndSaved() bool {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	return vm.endSaved || vm.engine.options.Journal == nil
}

// writeMarker works on a full disk, since an empty file takes no block. It needs the writer's turn.
func (vm *MicroVM) writeMarker() error {
	if vm.isEndSaved() {
		return nil
	}
	return vm.engine.options.Snapshots.MarkTerminated(vm.ID)
}

// end does not wait for the disk. It reports false if the MicroVM was ending already.
func (vm *MicroVM) end(how ending) bool {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	if vm.ending != nil {
		return false
	}
	how.callHook = how.callHook && vm.progress.state == Running
	vm.ending, vm.unsaved = &how, true
	vm.notifyLocked()
	vm.stopWorking()
	return true
}

// owesHook is for a MicroVM that is ending.
func (vm *MicroVM) owesHook() bool {
	return vm.ending.callHook && vm.Version.Hooks.Enabled(HookTerminate) // ending is never set twice
}

// withHookGrace is the context for a call that leaves the guest unable to take its terminate hook if it is cut short.
func (vm *MicroVM) withHookGrace() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(vm.leaving)
	stop := context.AfterFunc(vm.working, func() {
		if vm.owesHook() {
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
	vm.saveEndBriefly()
	if vm.owesHook() && vm.guest != nil && !vm.halted {
		if failure := vm.callHook(vm.leaving, HookTerminate, nil); failure != nil && vm.done.Err() == nil {
			vm.emit(Event{Kind: EventTrouble, Err: failure, Advice: failure.advice(nil)})
		}
	}
	vm.abandonHook()
	if holder := vm.currentProgress().holder; vm.guest == nil && holder != "" {
		_ = vm.engine.options.Runtime.(runtime.Adopter).Discard(holder) // the next engine tries again, and reports it
	}
	vm.stopGuest()
	vm.releaseMemory()
	vm.metadata = nil
	// A crash undoes an end that is not stored, and the MicroVM then needs its snapshot. An expiry would come again.
	if cause := vm.ending.cause; vm.isEndSaved() || cause == ByLifetime || cause == ByIdleness {
		vm.freeSnapshot()
	}
}

// freeSnapshot is safe to repeat.
func (vm *MicroVM) freeSnapshot() {
	if vm.ending.reason == reasonDamaged {
		vm.setSnapshotAside()
	} else {
		_ = vm.snapshot().Remove()
	}
}

// setSnapshotAside leaves it in place if it cannot be moved.
func (vm *MicroVM) setSnapshotAside() {
	if !vm.snapshot().Exists() { // as when the damage was in its image's
		return
	}
	if dir, err := vm.engine.options.Snapshots.SetAside(vm.ID); err == nil && vm.done.Err() == nil {
		vm.emit(Event{Kind: EventTrouble, Err: fault.Unavailable.Because(fmt.Errorf("see %s", dir), "its damaged snapshot has been set aside")})
	}
}

// conclude makes an ending MicroVM Terminated once its goroutine has freed it. If a
// guest or the disk holds that goroutine up, conclude ends the guest itself and does not wait.
func (vm *MicroVM) conclude(freed <-chan struct{}) {
	timeout := endSaveTimeout + freeTimeout
	if vm.owesHook() {
		timeout += hookGrace + vm.Version.Hooks.timeout(HookTerminate)
	}
	select {
	case <-freed:
	case <-time.After(timeout):
		vm.engine.living.Go(vm.killGuest)
	}
	vm.update(func() { vm.terminatedAt, vm.unsaved, vm.payload = time.Now(), true, "" })
	vm.emit(Event{Kind: EventTerminated, Cause: vm.ending.cause, Err: vm.ending.err, Advice: vm.ending.advice})
	vm.saveEndBriefly()
	vm.markDone()
}

// killGuest is for any goroutine.
func (vm *MicroVM) killGuest() {
	vm.mu.Lock()
	g, holder := vm.guest, vm.progress.holder
	vm.mu.Unlock()
	if g != nil {
		g.Stop()
	} else if holder != "" {
		_ = vm.engine.options.Runtime.(runtime.Adopter).Discard(holder) // as in tearDown
	}
}

func (vm *MicroVM) saveEndBriefly() {
	ctx, cancel := context.WithTimeout(vm.engine.writer.untilStalled(), endSaveTimeout)
	defer cancel()
	_ = vm.save(ctx) // saveEnd makes up for it
}

// saveEnd stores the record of a Terminated MicroVM as soon as the disk allows.
func (vm *MicroVM) saveEnd() {
	for vm.save(vm.engine.writer.untilStalled()) != nil {
		if vm.ending.reason == reasonSuccess && vm.storeTermination() == nil {
			vm.freeSnapshot() // which may be what makes room for the record
		}
		if !bounded.Sleep(vm.engine.open, retryInterval) {
			return
		}
	}
	vm.freeSnapshot()
	_ = vm.engine.options.Snapshots.RemoveMarker(vm.ID)
}
