package engine

import (
	"errors"
	"fmt"
	"time"

	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// These are AWS's reasons for the end of a MicroVM.
const (
	reasonSuccess  = "Success."
	reasonLifetime = "MicroVM exceeded maximum lifetime."
	reasonExit     = "Container Stopped with Exit Code: %d"
	reasonFault    = "Internal service error."
)

// These reasons are our own, since a user of AWS never meets the case.
const (
	reasonLost        = "The MicroVM was lost while the server was not running."
	reasonDamaged     = "The snapshot was damaged on disk, and was not restored."
	reasonRefused     = "The launch failed: %s."
	reasonUnreachable = "The MicroVM's guest cannot be reached for now. It is kept as it is, and the server's log says why."
)

const adviceOnLimits = "A guest has four times its minimumMemory. Raise that, or make the app use less."

const (
	// retryInterval is the pause before a write or a call to a guest is tried again.
	retryInterval = time.Second
	// A launch tries a new guest after firstLaunchPause, and then after twice as long each time, launchRetries times in all.
	firstLaunchPause, launchRetries = 250 * time.Millisecond, 5
)

// fallback says what follows a failed step, unless the failure is fatal.
type fallback int

const (
	orRetry         fallback = iota // the guest has the only copy, so repeat the step for as long as it takes
	orTryNewGuest                   // there is nothing to lose yet, so repeat it a few times and then terminate
	orStaySuspended                 // the snapshot is kept for a later resume
	orRunOn                         // undo the suspend
	orReturn                        // the caller tries again
)

// runStep runs a step. It is the only place that decides what a failed step leads to.
func (vm *MicroVM) runStep(step func() error, otherwise fallback) {
	for retries := 0; ; retries++ {
		err := step()
		if err == nil {
			vm.mu.Lock()
			defer vm.mu.Unlock()
			vm.unreachable = ""
			return
		}
		if how := vm.fatalEnding(err); how != nil && vm.endOrRollBack(*how) {
			return
		}
		pause := retryInterval
		switch {
		case vm.runCtx.Err() != nil, otherwise == orReturn:
			return
		case otherwise == orRunOn:
			vm.runStep(func() error { return vm.undoSuspend(err) }, orRetry)
			return
		case otherwise == orRetry:
			if retries == 0 {
				vm.emit(Event{Kind: EventTrouble, Err: explain(err, "cannot be reached, and is kept until it can")})
				vm.update(func() { vm.unreachable = reasonUnreachable })
			}
		case vm.engine.detaching.Err() != nil: // the next engine starts it
			return
		case otherwise == orStaySuspended:
			vm.staySuspended(err)
			return
		case otherwise == orTryNewGuest:
			vm.stopGuest()
			if retries == launchRetries {
				vm.end(*endingForFault(err))
				return
			}
			pause = firstLaunchPause << retries
		}
		if err := vm.sleep(pause); err != nil {
			return
		}
	}
}

// fatalEnding says how to terminate if a step's failure is the app's own, or has destroyed the
// MicroVM's source. It returns nil for any other failure, and if the MicroVM is ending already.
func (vm *MicroVM) fatalEnding(err error) *ending {
	hook, isHook := errors.AsType[*HookError](err)
	_, unstartable := errors.AsType[*runtime.StartError](err)
	refusal, refused := errors.AsType[*launchError](err)
	switch {
	case vm.runCtx.Err() != nil:
	case refused:
		return &ending{cause: ByFailure, reason: fmt.Sprintf(reasonRefused, refusal), err: refusal}
	case errors.Is(err, runtime.ErrDamaged), errors.Is(err, runtime.ErrLost), unstartable:
		return endingForFault(err)
	case isHook && hook.Status != 0:
		return vm.endingForHook(hook)
	case vm.guest != nil && hasEnded(vm.guest, exitTimeout): // which explains any call that broke off
		exit, from := vm.guest.Exit(), vm.current().source.kind
		// Another guest from the image would meet the same limit.
		if isAppsExit(exit) || from == fromGuest || from == fromImage && exit.Exceeded != "" {
			return endingForExit(exit)
		}
	case isHook:
		return vm.endingForHook(hook)
	}
	return nil
}

var reasonCleanExit = fmt.Sprintf(reasonExit, 0)

// isFailure goes by the reason, since a record keeps no more of how a MicroVM ended.
func isFailure(reason string) bool {
	return reason != reasonSuccess && reason != reasonLifetime && reason != reasonCleanExit
}

func isAppsExit(exit runtime.Exit) bool { return exit.Err == nil && exit.Exceeded == "" }

func endingForFault(err error) *ending {
	reason := reasonFault
	if errors.Is(err, runtime.ErrLost) {
		reason = reasonLost
	} else if errors.Is(err, runtime.ErrDamaged) {
		reason = reasonDamaged
	}
	return &ending{cause: ByFailure, reason: reason, err: explain(err, "it cannot run")}
}

func endingForExit(exit runtime.Exit) *ending {
	reason := fmt.Sprintf(reasonExit, exit.Code)
	switch {
	case exit.Err != nil:
		return endingForFault(exit.Err)
	case exit.Exceeded != "":
		return &ending{cause: ByFailure, reason: reason + " (" + exit.Exceeded + ")", err: errors.New(exit.Exceeded), advice: adviceOnLimits}
	default:
		return &ending{cause: ByExit, reason: reason}
	}
}

func (vm *MicroVM) endingForHook(failure *HookError) *ending {
	var ports []uint16
	if failure.Refused {
		ports = listeningPorts(vm.runCtx, vm.guest)
	}
	return &ending{cause: ByFailure, reason: failure.reason(), err: failure, advice: failure.advice(ports)}
}

// sleep fails as soon as the MicroVM is ending or the engine is detaching.
func (vm *MicroVM) sleep(d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-vm.runCtx.Done():
		return ErrTerminated
	case <-vm.engine.detaching.Done():
		return ErrClosed
	}
}

// explain separates the summary, which any caller may see, from the cause, which may name the host's files.
func explain(cause error, summary string) error {
	if errors.Is(cause, ErrCapacity) {
		return fault.Unavailable.Errorf("%s: %v", summary, cause)
	}
	return fault.Unavailable.Because(cause, "%s", summary)
}

// reasonOf makes the reason of a state from an error of explain.
func reasonOf(err error) string {
	explained, _ := errors.AsType[*fault.Error](err)
	if explained.Cause == nil {
		return "The MicroVM " + explained.Message + "."
	}
	return "The MicroVM " + explained.Message + ". The server's log says why."
}
