package engine

import "time"

// loop is the MicroVM's goroutine. It does the work of each state in turn, until the MicroVM has been freed or detached.
func (vm *MicroVM) loop() (ended bool) {
	if vm.outlivesApp() {
		go vm.keepAfterExit()
	}
	stopTimer := func() bool { return false }
	defer func() { stopTimer() }()

	for {
		stopTimer()
		stopTimer = vm.terminateAtDeadline()
		cur := vm.current()
		vm.stepBegan = time.Now()
		switch {
		case cur.state.isEnding():
			vm.tearDown()
			return true
		case vm.engine.detaching.Err() != nil:
			vm.detach()
			return false
		case cur.source.kind == fromGuest && vm.guest == nil:
			vm.runStep(vm.adoptGuest, orRetry)
		case vm.halted: // a copy has left its guest so. After a suspend there is no guest, and so none is halted
			vm.runStep(vm.continueGuest, orRetry)
		case cur.state == Running, cur.state == Suspended:
			vm.watch(cur)
		case cur.state == Suspending:
			vm.runStep(vm.suspend, orRunOn)
		case cur.state == Pending && cur.source.kind == fromImage: // a launch
			vm.runStep(vm.start, orTryNewGuest)
		default: // Pending too: a resume, or a fork's first start
			vm.runStep(vm.start, orStaySuspended)
		}
	}
}

// watch waits for one thing to happen to a MicroVM that is Running or Suspended, and deals with it.
func (vm *MicroVM) watch(cur shared) {
	var exited <-chan struct{}
	var saveDue, idle, activityDue, standbyOver, expired <-chan time.Time
	if cur.unsaved {
		saveDue = time.After(retryInterval)
	}
	if cur.state == Running {
		exited = vm.guest.Done()
	}
	if cur.state == Running && vm.Idle != nil {
		idle = time.After(vm.Idle.MaxIdle - vm.idleFor())
		if vm.engine.options.Journal != nil {
			activityDue = time.After(vm.Idle.MaxIdle / activitySaves)
		}
	}
	if cur.state == Suspended && !cur.expiresAt.IsZero() && !cur.leaving {
		expired = time.After(time.Until(cur.expiresAt))
	}
	if vm.standby != nil {
		standbyOver = time.After(time.Until(vm.standby.until))
	}
	select {
	case <-cur.changed:
	case <-vm.engine.detaching.Done():
	case <-vm.rescheduled:
	case <-vm.suspendDue(cur):
		vm.suspendAtDeadline()
	case job := <-vm.jobs:
		job()
	case <-saveDue:
		_ = vm.storeIfStale(vm.engine.writer.untilStalled()) // it is due again if this fails
	case <-exited:
		vm.endOrRollBack(*endingForExit(vm.guest.Exit()))
	case <-idle:
		vm.applyIdlePolicy()
	case <-activityDue:
		if vm.idleFor() <= vm.Idle.MaxIdle/activitySaves { // there has been traffic since the last save
			vm.saveActivity()
		}
	case <-standbyOver:
		vm.stopGuest()
	case <-expired:
		vm.end(ending{cause: ByIdleness, reason: reasonLifetime})
	}
}

// finish ends a step in Running or Suspended, unless the MicroVM is ending. For a new guest, see finishStart.
func (vm *MicroVM) finish(to State, event Event) {
	if vm.runCtx.Err() == nil {
		vm.emitStep(event)
		vm.applyThenStore(vm.completion(to, event.Err))
	}
}

// emitStep comes before the change of state, so that the event is not reported after the traffic that the change lets in.
func (vm *MicroVM) emitStep(event Event) {
	event.Took = time.Since(vm.stepBegan)
	vm.emit(event)
}

// completion is the change that ends a step. Unless the step failed, it goes straight on to what was queued meanwhile.
func (vm *MicroVM) completion(to State, failure error) change {
	var guestID string
	if to == Running && vm.guest.persistent != nil {
		guestID = vm.guest.persistent.ID() // read now, since a termination may stop the guest before the change is called
	}
	return func(_ State, p *progress) (State, error) {
		vm.Touch()
		vm.cutOff, vm.unreachable = false, ""
		queued := p.queued
		p.queued = ""
		if to == Running && failure == nil && p.source.kind != fromImage {
			vm.renewDeadline(p)
		}
		if to == Running {
			p.source, p.moving = source{kind: fromGuest, guestID: guestID}, false
		}
		switch {
		case failure != nil && to == Suspended:
			p.resumeFailure = reasonOf(failure)
		case failure != nil: // it runs on, and what was queued is dropped
		case to == Running && queued == Suspending, to == Suspended && queued == Pending:
			p.cause = ByRequest
			return queued, nil
		}
		return to, nil
	}
}
