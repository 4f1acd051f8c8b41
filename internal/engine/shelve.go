package engine

import (
	"context"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/snapshot"
)

// Shelve is Close for an engine that keeps its named MicroVMs, and needs a runtime whose guests can be adopted. It suspends
// those, for the next engine to Adopt and Wake, and terminates the rest. One that cannot be suspended is left running.
func (e *Engine) Shelve(ctx context.Context) (terminated int) {
	e.refuseLaunches()
	var named, others []*MicroVM
	for _, vm := range e.List() {
		if vm.Name != "" {
			named = append(named, vm)
		} else {
			others = append(others, vm)
		}
	}
	terminated = terminateAll(ctx, others) // first, since that frees disk
	var suspending sync.WaitGroup
	for _, vm := range named {
		suspending.Go(vm.shelve)
	}
	suspending.Wait()
	e.Detach()
	return terminated
}

// shelve returns once the MicroVM is suspended, or cannot be.
func (vm *MicroVM) shelve() {
	ctx, cancel := context.WithTimeout(context.Background(), snapshotTimeout)
	defer cancel()
	// The job outlasts this call, so that nothing can resume the MicroVM before the engine has detached.
	settled, settle := context.WithCancel(context.Background())
	go func() {
		defer settle()
		_ = vm.runJob(ctx, func() error { // its status shows how that went
			if vm.current().state == Running {
				vm.suspendForStop(settle)
			}
			settle()
			select {
			case <-vm.engine.detaching.Done():
			case <-vm.runCtx.Done():
			}
			return nil
		})
	}()
	<-settled.Done()
}

// suspendForStop differs from a suspend that was asked for in two ways. A failed hook does not end the MicroVM,
// and a resume stays queued for Wake. It calls failed before it undoes a failure, which may take for ever.
func (vm *MicroVM) suspendForStop(failed func()) {
	err := vm.storeThenApply(vm.engine.writer.untilStalled(), func(_ State, p *progress) (State, error) {
		p.cause = ByShutdown
		return Suspending, nil
	})
	if err != nil {
		vm.emit(Event{Kind: EventTrouble, Err: explain(err, notSuspended)})
		return
	}
	vm.runStep(func() error {
		vm.drainTraffic()
		_ = vm.hookOrReport(HookSuspend, "It is suspended all the same.") // the snapshot fails too if the guest or the MicroVM has ended
		if err := vm.suspendToSnapshot(); err != nil {
			time.AfterFunc(controlTimeout, failed)
			return err
		}
		vm.stopGuest() // the standby
		vm.emitStep(Event{Kind: EventSuspended, Cause: ByShutdown})
		vm.applyThenStore(func(_ State, p *progress) (State, error) {
			if p.queued != Suspending { // unless a caller has asked for a suspend too
				p.queued = Pending
			}
			return Suspended, nil
		})
		return nil
	}, orRunOn)
}

// Wake resumes the MicroVMs that were running when an earlier engine shelved them, unless their deadlines
// have passed. It returns while they are Pending.
func (e *Engine) Wake() {
	var waking sync.WaitGroup
	for _, vm := range e.List() {
		if cur := vm.current(); cur.state != Suspended || cur.queued != Pending || time.Now().After(cur.deadline) {
			continue
		}
		waking.Add(1)
		began := sync.OnceFunc(waking.Done)
		go func() {
			defer began()
			_ = vm.runJob(e.closed, func() error { vm.wake(began); return nil }) // it has ended, or its trouble has been reported
		}()
	}
	waking.Wait()
}

// wake is a resume that nobody has asked for, so a failed hook leaves the MicroVM suspended, and does not end it.
func (vm *MicroVM) wake(began func()) {
	if err := vm.requestResume(ByShutdown); err != nil {
		vm.emit(Event{Kind: EventTrouble, Err: explain(err, "could not be resumed, and stays suspended")})
		return
	}
	began()
	if vm.current().state != Pending {
		return
	}
	vm.runStep(vm.start, orStaySuspended)
}

// store returns where the MicroVM's own snapshot belongs.
func (vm *MicroVM) store() *snapshot.Store {
	if store := vm.engine.options.Snapshots; vm.Name != "" || store.Temporary == nil {
		return store
	}
	return vm.engine.options.Snapshots.Temporary
}
