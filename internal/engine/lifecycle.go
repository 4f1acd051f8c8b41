package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/sandpit/sandpit/internal/runtime"
)

// AWS's words for why a MicroVM ended.
const (
	reasonSuccess  = "Success."
	reasonLifetime = "MicroVM exceeded maximum lifetime."
	reasonExit     = "Container Stopped with Exit Code: %d"
	reasonFault    = "Internal service error."
)

// Our own words, for what a user of AWS never sees.
const (
	reasonLost    = "The MicroVM was lost while the server was not running."
	reasonDamaged = "The snapshot was damaged on disk, and was not restored."
)

const adviceOnLimits = "A guest has four times its minimumMemory. Raise that, or make the app use less."

type runHookBody struct {
	MicroVMID string `json:"microvmId"`
	Payload   string `json:"runHookPayload"`
}

// live does the work of each state in turn, until the MicroVM has ended or is left to another engine.
func (vm *MicroVM) live() (ended bool) {
	lifetime := time.AfterFunc(time.Until(vm.StartedAt.Add(vm.Lifetime)), func() {
		vm.end(ending{cause: ByLifetime, reason: reasonLifetime, callHook: true})
	})
	defer lifetime.Stop()

	for {
		vm.mu.Lock()
		state, cause, changed := vm.status.State, vm.cause, vm.changed
		vm.mu.Unlock()
		vm.stepBegan = time.Now()
		switch {
		case state == Terminating:
			vm.tearDown()
			return true
		case isClosed(vm.engine.parting):
			vm.leave()
			return false
		case state == Running:
			vm.watchRunning(changed)
		case state == Suspending:
			vm.suspend(cause)
		case state == Suspended:
			vm.watchSuspended(changed)
		case vm.started:
			vm.resume(cause)
		default:
			vm.start()
		}
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (vm *MicroVM) start() {
	body, _ := json.Marshal(runHookBody{vm.ID, vm.Payload}) // two strings cannot fail
	asleep, g, err := vm.firstGuest()
	if vm.activate(g, err) && vm.passStartup() && (!asleep || vm.passHook(HookResume, nil)) && vm.passHook(HookRun, body) {
		vm.settle(Running, Event{Kind: EventStarted})
	}
	if vm.forked || vm.Version.Copied {
		go vm.inheritCommands()
	}
	if vm.forked {
		os.RemoveAll(vm.snapshotDir())
	}
}

// firstGuest also says whether the guest's app was last told that it is being suspended.
func (vm *MicroVM) firstGuest() (asleep bool, g runtime.Guest, err error) {
	if vm.forked {
		g, err = vm.engine.restore(vm.working, vm.Version.spec(), vm.snapshotDir())
		return vm.asleep, g, err
	}
	g, err = vm.Version.newGuest(vm.working)
	return vm.Version.Asleep, g, err
}

// passStartup waits for an app that no snapshot has started for us. If it reports false, the MicroVM is ending.
func (vm *MicroVM) passStartup() bool {
	if vm.engine.HasSnapshots() {
		return true
	}
	ctx, cancel := untilDone(vm.working, vm.guest)
	defer cancel()
	_, err := awaitStartup(ctx, vm.guest, vm.Version.Image, vm.print)
	if err == nil || vm.endIfGuestHas() {
		return err == nil
	}
	if failure, ok := errors.AsType[*HookError](err); ok {
		vm.endForHook(failure)
		return false
	}
	return vm.succeeded(err)
}

func (vm *MicroVM) tearDown() {
	vm.mu.Lock()
	how := vm.ending
	vm.mu.Unlock()
	if how.callHook && vm.guest != nil {
		if failure := vm.callHook(vm.leaving, HookTerminate, nil); failure != nil {
			vm.emit(Event{Kind: EventTrouble, Err: failure, Advice: failure.advice(nil)})
		}
	}
	vm.abandonHook()
	vm.stopGuest()
	os.RemoveAll(vm.snapshotDir())

	vm.mu.Lock()
	vm.arrived()
	vm.status.Reason, vm.status.TerminatedAt = how.reason, time.Now()
	vm.setStateLocked(Terminated)
	vm.mu.Unlock()
	vm.emit(Event{Kind: EventTerminated, Cause: how.cause, Err: how.err, Advice: how.advice})
	close(vm.done)
}

// watchRunning returns when the state has changed, or should be looked at again.
func (vm *MicroVM) watchRunning(changed <-chan struct{}) {
	var idle, note <-chan time.Time
	if vm.Idle != nil {
		idle = time.After(vm.Idle.MaxIdle - vm.idleFor())
		if vm.engine.options.Journal != nil {
			note = time.After(vm.Idle.MaxIdle / activityNotes)
		}
	}
	select {
	case <-changed:
	case <-vm.engine.parting:
	case job := <-vm.jobs:
		job()
	case <-note:
		vm.noteActivity()
	case <-vm.guest.Done():
		vm.endIfGuestHas()
	case <-idle:
		switch {
		case !vm.isIdle():
		case vm.Idle.MaxSuspended == 0:
			vm.end(ending{cause: ByIdleness, reason: reasonLifetime, callHook: true})
		default:
			vm.mu.Lock()
			defer vm.mu.Unlock()
			if vm.status.State == Running {
				vm.beginLocked(Suspending, ByIdleness)
			}
		}
	}
}

func (vm *MicroVM) idleFor() time.Duration {
	if vm.awaiting.Load() > 0 {
		return 0
	}
	return time.Since(vm.StartedAt) - time.Duration(vm.lastActive.Load())
}

// settle ends a transition, unless the MicroVM is terminating by now, and
// begins the next if one was asked for meanwhile.
func (vm *MicroVM) settle(state State, event Event) {
	if vm.working.Err() != nil {
		return
	}
	event.Took = time.Since(vm.stepBegan)
	vm.emit(event) // first, so that it is not reported after the traffic that it lets in
	vm.Touch()

	vm.mu.Lock()
	defer vm.mu.Unlock()
	if vm.status.State == Terminating {
		return
	}
	wasStarted := vm.started
	if lasting, ok := vm.guest.(runtime.Lasting); ok {
		vm.holder = lasting.ID()
	}
	vm.started, vm.status.State = true, state
	if undoes := map[State]State{Running: Suspending, Suspended: Pending}[state]; vm.queued == undoes && event.Err == nil {
		vm.status.State, vm.cause = undoes, ByRequest
	}
	vm.queued = ""
	// Left unrecorded, a MicroVM that has had traffic would start afresh after a crash.
	if err := vm.saveLocked(); err != nil && !wasStarted {
		vm.status.State, vm.ending = Terminating, ending{cause: ByFailure, reason: reasonFault, err: err}
		vm.stopWorking()
	}
	vm.notifyLocked()
}

// activate takes the result of a restore into use. If it reports false, the MicroVM is ending.
func (vm *MicroVM) activate(g runtime.Guest, err error) bool {
	if err == nil {
		vm.setGuest(g)
		err = g.Activate(vm.working, runtime.Attachment{Print: vm.print, Metadata: vm.metadata, Egress: vm.engine.options.Egress(vm.Version.Image, vm)})
		if err != nil && vm.endIfGuestHas() { // the app can exit in the moment between a spare's restore and its freeze
			return false
		}
	}
	return vm.succeeded(err)
}

// succeeded ends the MicroVM for any error, as a fault of ours.
func (vm *MicroVM) succeeded(err error) bool {
	if err == nil {
		return true
	}
	reason := reasonFault
	if errors.Is(err, runtime.ErrLost) {
		reason = reasonLost
	} else if errors.Is(err, runtime.ErrDamaged) {
		reason = reasonDamaged
	}
	vm.end(ending{cause: ByFailure, reason: reason, err: err})
	return false
}

// passHook delivers a hook. If it reports false, the MicroVM is ending.
func (vm *MicroVM) passHook(name HookName, body []byte) bool {
	if vm.working.Err() != nil {
		return false
	}
	failure := vm.callHook(vm.working, name, body)
	if failure == nil {
		return vm.working.Err() == nil
	}
	// A call that merely broke off may have done so because the app exited.
	if (failure.Status != 0 || failure.TimedOut || !vm.endIfGuestHas()) && vm.working.Err() == nil {
		vm.endForHook(failure)
	}
	return false
}

// callHook does nothing if the hook is not enabled.
func (vm *MicroVM) callHook(ctx context.Context, name HookName, body []byte) *HookError {
	began := time.Now()
	failure := vm.Version.Hooks.call(ctx, vm.guest, name, body)
	if observe := vm.engine.options.ObserveHook; observe != nil && vm.Version.Hooks.Enabled(name) && ctx.Err() == nil {
		observe(vm, HookCall{name, time.Since(began), failure})
	}
	return failure
}

func (vm *MicroVM) endForHook(failure *HookError) {
	var ports []uint16
	if failure.Refused {
		ports = listeningPorts(vm.working, vm.guest)
	}
	vm.end(ending{cause: ByFailure, reason: failure.reason(), err: failure, advice: failure.advice(ports)})
}

// endIfGuestHas reports true if the MicroVM is ending, for that reason or another.
func (vm *MicroVM) endIfGuestHas() bool {
	if vm.working.Err() != nil {
		return true
	}
	if !hasEnded(vm.guest, exitPatience) {
		return false
	}
	switch exit := vm.guest.Exit(); {
	case exit.Err != nil:
		vm.succeeded(exit.Err)
	case exit.Exceeded != "":
		vm.end(ending{cause: ByFailure, reason: fmt.Sprintf(reasonExit+" (%s)", exit.Code, exit.Exceeded), err: errors.New(exit.Exceeded), advice: adviceOnLimits})
	default:
		vm.end(ending{cause: ByExit, reason: fmt.Sprintf(reasonExit, exit.Code)})
	}
	return true
}

func (vm *MicroVM) setGuest(g runtime.Guest) {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	vm.guest = g
	vm.arrived()
	vm.notifyLocked()
}

func (vm *MicroVM) stopGuest() {
	vm.stopDozer()
	vm.mu.Lock()
	g := vm.guest
	vm.guest = nil
	vm.mu.Unlock()
	if g != nil {
		g.Stop()
	}
}

func (vm *MicroVM) emit(event Event) { vm.engine.options.Observe(vm, event) }
