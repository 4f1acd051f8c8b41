package engine

import (
	"errors"
	"time"

	"github.com/sandpit/sandpit/internal/runtime"
)

var errGuestEnded = errors.New("its new guest ended before it was running")

// live does the work of each state in turn, until the MicroVM has been freed or is left to another engine.
func (vm *MicroVM) live() (ended bool) {
	lifetime := time.AfterFunc(time.Until(vm.StartedAt.Add(vm.Lifetime)), func() {
		vm.end(ending{cause: ByLifetime, reason: reasonLifetime, callHook: true})
	})
	defer lifetime.Stop()

	for {
		vm.mu.Lock()
		state, p, changed := vm.stateLocked(), vm.progress, vm.changed
		vm.mu.Unlock()
		vm.stepBegan = time.Now()
		switch {
		case state == Terminating, state == Terminated:
			vm.tearDown()
			return true
		case vm.engine.parting.Err() != nil:
			vm.leave()
			return false
		case p.holder != "" && vm.guest == nil:
			vm.retryGuest(vm.adoptGuest)
		case vm.halted:
			vm.retryGuest(vm.continueGuest)
		case state == Running:
			vm.watchRunning(changed)
		case state == Suspending:
			vm.suspend(p.cause)
		case state == Suspended:
			vm.watchSuspended(changed, p.expiresAt)
		case p.started, vm.forked:
			vm.resume(p)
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
	case <-vm.engine.parting.Done():
	case job := <-vm.jobs:
		job()
	case <-vm.saveDue():
		_ = vm.save(vm.engine.writer.untilStalled()) // it is due again if this fails
	case <-note:
		vm.noteActivity()
	case <-vm.guest.Done():
		vm.endForExit(vm.guest.Exit())
	case <-idle:
		if vm.isIdle() {
			vm.applyIdlePolicy()
		}
	}
}

// watchSuspended is watchRunning for a suspended MicroVM. A zero expiresAt is never.
func (vm *MicroVM) watchSuspended(changed <-chan struct{}, expiresAt time.Time) {
	var expired, dozed <-chan time.Time
	if vm.dozer != nil {
		dozed = time.After(time.Until(vm.dozer.until))
	}
	if !expiresAt.IsZero() {
		expired = time.After(time.Until(expiresAt))
	}
	select {
	case <-changed:
	case <-vm.engine.parting.Done():
	case job := <-vm.jobs:
		job()
	case <-vm.saveDue():
		_ = vm.save(vm.engine.writer.untilStalled()) // it is due again if this fails
	case <-dozed:
		vm.stopGuest()
	case <-expired:
		vm.end(ending{cause: ByIdleness, reason: reasonLifetime})
	}
}

// saveDue is nil unless the stored record is behind.
func (vm *MicroVM) saveDue() <-chan time.Time {
	if !vm.isUnsaved() {
		return nil
	}
	return time.After(retryInterval)
}

func (vm *MicroVM) applyIdlePolicy() {
	if vm.Idle.MaxSuspended == 0 {
		vm.end(ending{cause: ByIdleness, reason: reasonLifetime, callHook: true})
		return
	}
	err := vm.checkSnapshotRoom()
	if err == nil {
		err = vm.commit(vm.engine.writer.untilStalled(), func(p *progress) error {
			if vm.stateLocked() != Running {
				return errUnchanged
			}
			p.begin(Suspending, ByIdleness)
			return nil
		})
	}
	if err != nil {
		vm.emit(Event{Kind: EventTrouble, Err: explain(err, notSuspended)})
		vm.Touch() // so that it is tried again after another MaxIdle
	}
}

func (vm *MicroVM) idleFor() time.Duration {
	if vm.awaiting.Load() > 0 {
		return 0
	}
	return time.Since(vm.StartedAt) - time.Duration(vm.lastActive.Load())
}

// settle ends a transition, and begins the next if one was asked for meanwhile. A new guest is recorded before it gets
// traffic, or a crash would undo what callers had seen. It fails if that guest ends first, or the MicroVM is ending or is being left.
func (vm *MicroVM) settle(state State, event Event) error {
	if err := vm.working.Err(); err != nil {
		return err
	}
	event.Took = time.Since(vm.stepBegan)
	vm.emit(event) // first, so that it is not reported after the traffic that it lets in
	holder := ""
	if lasting, ok := vm.guest.(runtime.Persistent); ok {
		holder = lasting.ID()
	}
	change := func(p *progress) error {
		vm.Touch()
		vm.cutOff = false
		queued := p.queued
		p.state, p.holder, p.started, p.queued = state, holder, p.started || state == Running, ""
		switch {
		case event.Err != nil && state == Suspended:
			p.trouble = troubleOf(event.Err)
		case event.Err != nil:
		case state == Running && queued == Suspending, state == Suspended && queued == Pending:
			p.begin(queued, ByRequest)
		}
		return nil
	}
	if holder == vm.currentProgress().holder {
		_ = vm.apply(vm.working, change) // saveDue makes up for it
		return vm.working.Err()
	}
	ended := vm.guest.Done()
	for {
		err := vm.commit(vm.working, func(p *progress) error {
			if isClosed(ended) {
				return errGuestEnded
			}
			return change(p)
		})
		if err == nil || errors.Is(err, errGuestEnded) || !vm.pause(retryInterval) {
			return err
		}
	}
}

// settleInPlace is settle for a MicroVM that has no new guest.
func (vm *MicroVM) settleInPlace(state State, event Event) {
	_ = vm.settle(state, event) // it fails only if the MicroVM is ending, which live sees
}

func (vm *MicroVM) setGuest(g runtime.Guest) {
	vm.update(func() { vm.guest = g })
	vm.releaseMemory()
}

// stopGuest frees whichever guest it has: in use, spare or dozing.
func (vm *MicroVM) stopGuest() {
	guests := []runtime.Guest{vm.guest, vm.spare, vm.takeDozer()}
	vm.mu.Lock()
	vm.guest, vm.spare, vm.halted = nil, nil, false
	vm.mu.Unlock()
	for _, g := range guests {
		if g != nil {
			g.Stop()
		}
	}
}

func (vm *MicroVM) emit(event Event) { vm.engine.options.Observe(vm, event) }
