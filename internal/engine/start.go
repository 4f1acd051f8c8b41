package engine

import (
	"encoding/json"
	"errors"
	"strings"
	"sync/atomic"

	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

var errGuestEnded = errors.New("its new guest ended before it was running")

type runHookBody struct {
	MicroVMID string `json:"microvmId"`
	Payload   string `json:"runHookPayload"`
	// Environment is sandpit's own, and is left out unless the launch has variables.
	Environment map[string]string `json:"environment,omitempty"`
}

func (vm *MicroVM) runHookBody(cur shared) []byte {
	body := runHookBody{vm.ID, cur.payload, map[string]string{}}
	for _, pair := range cur.private.Env {
		name, value, _ := strings.Cut(pair, "=")
		body.Environment[name] = value
	}
	data, _ := json.Marshal(body) // strings cannot fail
	return data
}

// ResumeGuard may refuse a resume, whatever asked for it. Otherwise it calls resume, and returns its error.
type ResumeGuard func(vm *MicroVM, resume func() error) error

// GuardResumes must come before any MicroVM gets traffic.
func (e *Engine) GuardResumes(guard ResumeGuard) { e.resumeGuard.Store(&guard) }

// Resume is the reverse of Suspend.
func (vm *MicroVM) Resume() error { return vm.requestResume(ByRequest) }

func (vm *MicroVM) requestResume(cause Cause) error {
	if guard := vm.engine.resumeGuard.Load(); guard != nil {
		return (*guard)(vm, func() error { return vm.beginResume(cause) })
	}
	return vm.beginResume(cause)
}

// beginResume makes a suspended MicroVM Pending, and sets memory aside for it.
func (vm *MicroVM) beginResume(cause Cause) error {
	footprint := vm.engine.footprint(vm.snapshot())
	var reserved atomic.Bool
	err := vm.storeThenApply(vm.engine.writer.untilStalled(), func(state State, p *progress) (State, error) {
		switch {
		case state.isEnding():
			return state, ErrTerminated
		case state == Running, state != Suspended && cause == ByTraffic, p.moving:
			return state, errUnchanged
		case state != Suspended:
			p.queued = Pending
			return state, nil
		case vm.Version.unavailable != nil:
			return state, vm.Version.unavailable
		}
		p.cause, p.resumeFailure = cause, ""
		if vm.guest != nil || vm.standby != nil { // it is in memory already
			return Pending, nil
		}
		reserved.Store(true)
		return Pending, vm.reserveMemoryLocked(footprint)
	})
	if err != nil && reserved.Load() {
		vm.releaseMemory()
	}
	return err
}

// start is the step from Pending to Running: for a launch, for a fork's child, and for a resume.
func (vm *MicroVM) start() error {
	cur := vm.current()
	from, event := cur.source, Event{Kind: EventResumed, Cause: cur.cause}
	if err := vm.getGuest(from.kind); err != nil {
		return err
	}
	if err := vm.prepareGuest(from); err != nil {
		return err
	}
	if from.owesResume { // after a suspend, or as a copy of a suspended MicroVM
		if err := vm.resumeHook(from); err != nil {
			return err
		}
	}
	if from.owesRun {
		event = Event{Kind: EventStarted}
		if err := vm.hook(HookRun, vm.runHookBody(cur)); err != nil {
			return err
		}
	}
	if err := vm.finishStart(event); err != nil {
		return err
	}
	if from.owesRun && (from.kind == fromSnapshot || vm.Version.Copied) {
		go vm.Commands().Inherit(vm.runCtx)
	}
	if from.kind == fromSnapshot {
		_ = vm.snapshot().Remove() // only now does the record point to the guest
	}
	return nil
}

// getGuest gives the MicroVM a running guest from its source.
func (vm *MicroVM) getGuest(from sourceKind) error {
	switch {
	case vm.Version.unavailable != nil:
		return vm.Version.unavailable
	case from == fromGuest:
		return withTimeout(vm.runCtx, controlTimeout, vm.guest.pausable.Unpause)
	case from == fromSnapshot:
		return vm.guestFromSnapshot()
	default:
		return vm.guestFromImage()
	}
}

func (vm *MicroVM) guestFromImage() (err error) {
	g := vm.spare
	vm.spare = nil
	if g == nil {
		if g, err = vm.Version.newGuest(vm.runCtx); err != nil {
			return err
		}
	}
	if err := vm.useNewGuest(g); err != nil {
		return err
	}
	if vm.engine.HasSnapshots() {
		return nil
	}
	// Without snapshots, the app has only just been started.
	ctx, cancel := bounded.UntilClosed(vm.runCtx, g.Done())
	defer cancel()
	_, err = awaitStartup(ctx, g, vm.Version.Image, vm.print)
	return err
}

func (vm *MicroVM) guestFromSnapshot() error {
	if g := vm.takeStandby(); g != nil {
		vm.setGuest(g)
		if !hasEnded(g, 0) {
			if err := withTimeout(vm.runCtx, controlTimeout, g.savable.Continue); err == nil {
				return nil
			}
		}
		vm.stopGuest() // the snapshot has all that it had
	}
	if err := vm.reserveMemory(vm.engine.footprint(vm.snapshot())); err != nil {
		return err
	}
	g, err := vm.engine.restore(vm.runCtx, vm.Version.spec(), vm.snapshot())
	if err != nil {
		return err
	}
	return vm.useNewGuest(g)
}

// useNewGuest keeps a guest that cannot be activated only if its app has exited, as it can before a spare is frozen.
func (vm *MicroVM) useNewGuest(g runtime.Guest) error {
	vm.setGuest(newGuestHandle(g))
	err := vm.activate(vm.runCtx, g)
	if err != nil && (!hasEnded(g, exitTimeout) || !isAppsExit(g.Exit())) {
		vm.stopGuest()
	}
	return err
}

// finishStart makes the MicroVM Running. It first stores the new guest's id, and waits for the disk if
// need be, or a crash would undo what callers had seen. It fails if the guest ends first.
func (vm *MicroVM) finishStart(event Event) error {
	if vm.guest.persistent == nil || vm.runCtx.Err() != nil { // under Docker, or if it is ending, there is no id to store
		vm.finish(Running, event)
		return vm.runCtx.Err()
	}
	vm.emitStep(event)
	ended, complete := vm.guest.Done(), vm.completion(Running, nil)
	for {
		err := vm.storeThenApply(vm.runCtx, func(state State, p *progress) (State, error) {
			if bounded.IsClosed(ended) {
				return state, errGuestEnded
			}
			return complete(state, p)
		})
		if err == nil || errors.Is(err, errGuestEnded) {
			return err
		}
		if err := vm.sleep(retryInterval); err != nil {
			return err
		}
	}
}

// staySuspended follows a failed start of a MicroVM that has something of its own to lose.
func (vm *MicroVM) staySuspended(cause error) {
	if vm.current().source.kind == fromGuest {
		_ = withTimeout(vm.runCtx, controlTimeout, vm.guest.pausable.Pause) // it may never have been unpaused
	} else {
		vm.stopGuest()
	}
	vm.releaseMemory()
	vm.finish(Suspended, Event{Kind: EventTrouble, Err: explain(cause, "could not be resumed, and stays suspended")})
}
