package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/fault"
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

// retryInterval is the pause before a write or a call of a guest is tried again.
const retryInterval = time.Second

// promptAnswer is how soon a guest must answer for a hook's silence to be its app's. One that is slower may have stalled during the hook.
const promptAnswer = time.Second

// endIfFinal ends the MicroVM if a step's failure is the app's own, or has destroyed all that the MicroVM could
// continue from. Any other failure may pass. It reports whether the MicroVM is ending, for that reason or another.
func (vm *MicroVM) endIfFinal(err error) bool {
	hook, isHook := errors.AsType[*HookError](err)
	_, unstartable := errors.AsType[*runtime.StartError](err)
	switch {
	case vm.working.Err() != nil:
	case errors.Is(err, runtime.ErrDamaged), errors.Is(err, runtime.ErrLost), unstartable:
		vm.endForFault(err)
	case isHook && hook.Status != 0:
		vm.endForHook(hook)
	case vm.guest != nil && hasEnded(vm.guest, exitTimeout): // which explains any call that broke off
		if exit := vm.guest.Exit(); isAppsExit(exit) || !vm.canReplaceGuest(exit) {
			vm.endForExit(exit)
		}
	case isHook:
		vm.endForHook(hook)
	}
	return vm.working.Err() != nil
}

func isAppsExit(exit runtime.Exit) bool { return exit.Err == nil && exit.Exceeded == "" }

// canReplaceGuest reports whether a new guest would lose nothing, and might fare better.
func (vm *MicroVM) canReplaceGuest(exit runtime.Exit) bool {
	return vm.hasOwnSnapshot() || !vm.currentProgress().started && exit.Exceeded == ""
}

// hasOwnSnapshot reports whether its record has it continue from a snapshot of its own.
func (vm *MicroVM) hasOwnSnapshot() bool {
	p := vm.currentProgress()
	return vm.engine.HasSnapshots() && (p.state == Pending || p.state == Suspended) && (p.started || vm.forked)
}

func (vm *MicroVM) endForFault(err error) {
	reason := reasonFault
	if errors.Is(err, runtime.ErrLost) {
		reason = reasonLost
	} else if errors.Is(err, runtime.ErrDamaged) {
		reason = reasonDamaged
	}
	vm.end(ending{cause: ByFailure, reason: reason, err: explain(err, "it cannot run")})
}

func (vm *MicroVM) endForExit(exit runtime.Exit) {
	switch {
	case exit.Err != nil:
		vm.endForFault(exit.Err)
	case exit.Exceeded != "":
		vm.end(ending{cause: ByFailure, reason: fmt.Sprintf(reasonExit+" (%s)", exit.Code, exit.Exceeded), err: errors.New(exit.Exceeded), advice: adviceOnLimits})
	default:
		vm.end(ending{cause: ByExit, reason: fmt.Sprintf(reasonExit, exit.Code)})
	}
}

func (vm *MicroVM) endForHook(failure *HookError) {
	var ports []uint16
	if failure.Refused {
		ports = listeningPorts(vm.working, vm.guest)
	}
	vm.end(ending{cause: ByFailure, reason: failure.reason(), err: failure, advice: failure.advice(ports)})
}

// hook delivers a hook, if it is enabled. It fails with a [*HookError] only if the app is to blame.
func (vm *MicroVM) hook(name HookName, body []byte) error {
	if err := vm.working.Err(); err != nil {
		return err
	}
	failure := vm.callHook(vm.working, name, body)
	switch {
	case failure == nil:
		return vm.working.Err()
	case failure.Status != 0, failure.Refused:
		return failure
	}
	err := failure.dialErr
	if err == nil {
		err = withTimeout(vm.working, promptAnswer, func(ctx context.Context) error {
			_, err := vm.guest.Activity(ctx)
			return err
		})
	}
	if err != nil {
		return fmt.Errorf("its guest does not answer, so the %s hook was lost: %w", name, err)
	}
	return failure
}

func (vm *MicroVM) callHook(ctx context.Context, name HookName, body []byte) *HookError {
	began := time.Now()
	failure := vm.Version.Hooks.call(ctx, vm.guest, name, body)
	if observe := vm.engine.options.ObserveHook; observe != nil && vm.Version.Hooks.Enabled(name) && ctx.Err() == nil {
		observe(vm, HookCall{name, time.Since(began), failure})
	}
	return failure
}

// retryGuest repeats a step that needs the guest which holds the MicroVM's only copy. Meanwhile callers
// are told that it cannot be reached. It reports false if the MicroVM is ending, or is being left to another engine.
func (vm *MicroVM) retryGuest(step func() error) bool {
	const unreachable = "The MicroVM's guest cannot be reached for now. It is kept as it is, and the server's log says why."
	for tries := 0; ; tries++ {
		err := step()
		if err == nil {
			vm.update(func() { vm.unreachable = "" })
			return true
		}
		if vm.endIfFinal(err) {
			return false
		}
		if tries == 0 {
			vm.emit(Event{Kind: EventTrouble, Err: explain(err, "cannot be reached, and is kept until it can")})
			vm.update(func() { vm.unreachable = unreachable })
		}
		if !vm.pause(retryInterval) {
			return false
		}
	}
}

// pause reports false if the MicroVM is ending, or is being left to another engine.
func (vm *MicroVM) pause(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-vm.working.Done():
	case <-vm.engine.parting.Done():
	}
	return false
}

// explain keeps apart what any caller may be told, and a cause that may name the host's files.
func explain(cause error, summary string) error {
	if errors.Is(cause, ErrCapacity) {
		return fault.Unavailable.Errorf("%s: %v", summary, cause)
	}
	return fault.Unavailable.Because(cause, "%s", summary)
}
