package engine

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// A launch that cannot get a working guest tries again after firstLaunchPause, and twice as long each time up to lastLaunchPause.
const firstLaunchPause, lastLaunchPause = 250 * time.Millisecond, 4 * time.Second

type runHookBody struct {
	MicroVMID string `json:"microvmId"`
	Payload   string `json:"runHookPayload"`
}

// start runs a MicroVM from its image. It has nothing of its own to lose yet, so a failure that lasts ends it.
func (vm *MicroVM) start() {
	for pause := firstLaunchPause; ; pause *= 2 {
		err := vm.takeNewGuest()
		if err == nil {
			err = vm.firstHooks(vm.Version.Asleep)
		}
		if err == nil {
			err = vm.settleFirstRun(vm.Version.Copied)
		}
		if err == nil || vm.endIfFinal(err) || vm.engine.parting.Err() != nil {
			return
		}
		vm.stopGuest()
		if pause > lastLaunchPause {
			vm.endForFault(err)
			return
		}
		if !vm.pause(pause) {
			return
		}
	}
}

func (vm *MicroVM) takeNewGuest() error {
	if vm.Version.unavailable != nil {
		return vm.Version.unavailable
	}
	g := vm.spare
	vm.spare = nil
	if g == nil {
		var err error
		if g, err = vm.Version.newGuest(vm.working); err != nil {
			return err
		}
	}
	if err := vm.activate(g); err != nil || vm.engine.HasSnapshots() {
		return err
	}
	// No snapshot has started the app for us.
	ctx, cancel := untilDone(vm.working, g)
	defer cancel()
	_, err := awaitStartup(ctx, g, vm.Version.Image, vm.print)
	return err
}

// activate takes a new guest into use. If it fails, the guest is kept only if its app has exited, as it can before a spare is frozen.
func (vm *MicroVM) activate(g runtime.Guest) error {
	vm.setGuest(g)
	err := vm.attachGuest(vm.working, g)
	if err != nil && (!hasEnded(g, exitTimeout) || !isAppsExit(g.Exit())) {
		vm.stopGuest()
	}
	return err
}

func (vm *MicroVM) attachGuest(ctx context.Context, g runtime.Guest) error {
	attachment := runtime.Attachment{Print: vm.print, Metadata: vm.metadata, Egress: vm.engine.options.Egress(vm.Version.Image, vm)}
	return withTimeout(ctx, controlTimeout, func(ctx context.Context) error { return g.Activate(ctx, attachment) })
}

// firstHooks begins with the resume hook for an app that was last told that it is being suspended.
func (vm *MicroVM) firstHooks(asleep bool) error {
	if asleep {
		if err := vm.hook(HookResume, nil); err != nil {
			return err
		}
	}
	vm.mu.Lock()
	body, _ := json.Marshal(runHookBody{vm.ID, vm.payload}) // two strings cannot fail
	vm.mu.Unlock()
	return vm.hook(HookRun, body)
}

func (vm *MicroVM) settleFirstRun(copied bool) error {
	err := vm.settle(Running, Event{Kind: EventStarted})
	if err == nil && copied {
		go vm.inheritCommands()
	}
	return err
}

// resume runs a MicroVM from its own snapshot, which a fork starts from too. Unless the failure is final, it falls back to Suspended.
func (vm *MicroVM) resume(p progress) {
	if err := vm.continueFromSnapshot(p); err != nil {
		vm.staySuspended(err)
		return
	}
	_ = vm.snapshot().Remove() // only now does the record name the guest
}

func (vm *MicroVM) continueFromSnapshot(p progress) error {
	if err := vm.wakeGuest(); err != nil {
		return err
	}
	if !p.started {
		if err := vm.firstHooks(vm.asleep); err != nil {
			return err
		}
		return vm.settleFirstRun(true)
	}
	if err := vm.hook(HookResume, nil); err != nil {
		return err
	}
	return vm.settle(Running, Event{Kind: EventResumed, Cause: p.cause})
}

func (vm *MicroVM) wakeGuest() error {
	if paused, ok := vm.guest.(runtime.Pausable); ok {
		return withTimeout(vm.working, controlTimeout, paused.Unpause)
	}
	if vm.wakeDozer() {
		return nil
	}
	if vm.Version.unavailable != nil {
		return vm.Version.unavailable
	}
	if err := vm.reserveMemory(vm.snapshot().Bytes()); err != nil {
		return err
	}
	g, err := vm.engine.restore(vm.working, vm.Version.spec(), vm.snapshot())
	if err != nil {
		return err
	}
	return vm.activate(g)
}

func (vm *MicroVM) staySuspended(cause error) {
	if vm.endIfFinal(cause) || vm.engine.parting.Err() != nil { // the next engine tries again
		return
	}
	if paused, ok := vm.guest.(runtime.Pausable); ok {
		_ = withTimeout(vm.working, controlTimeout, paused.Pause) // it may never have been unpaused
	} else {
		vm.stopGuest()
	}
	vm.releaseMemory()
	vm.settleInPlace(Suspended, Event{Kind: EventTrouble, Err: explain(cause, "could not be resumed, and stays suspended")})
}

// troubleOf makes the reason of a state from an error of explain.
func troubleOf(err error) string {
	explained, _ := errors.AsType[*fault.Error](err)
	if explained.Cause == nil {
		return "The MicroVM " + explained.Message + "."
	}
	return "The MicroVM " + explained.Message + ". The server's log says why."
}
