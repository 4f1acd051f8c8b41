package engine

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/google/uuid"
)

var errTooMany = capacityError(fmt.Sprintf("a server may have %d MicroVMs that have not ended; terminate some", MaxMicroVMs))

// Run launches a MicroVM, and returns while it is still Pending.
func (e *Engine) Run(version *Version, launch Launch) (*MicroVM, error) {
	vm := newMicroVM(e, newID(), version, launch)
	vm.spare = version.pool.take()
	if vm.spare == nil {
		if err := vm.reserveMemory(version.snapshotBytes); err != nil {
			return nil, err
		}
	}
	if err := e.create(vm); err != nil {
		return nil, err
	}
	return vm, nil
}

func newID() string { return "microvm-" + uuid.NewString() }

// create stores and starts all of some new MicroVMs of one version, or none. If it fails, it frees what they hold.
func (e *Engine) create(vms ...*MicroVM) error {
	if err := e.admit(vms); err != nil {
		e.discard(vms)
		return err
	}
	err := e.openEndpoints(vms)
	if err == nil {
		err = e.store(vms)
	}
	if err != nil {
		e.discard(vms)
		for _, vm := range vms {
			e.dismiss(vm)
			e.living.Done()
		}
		return err
	}
	for _, vm := range vms {
		e.begin(vm, func() { vm.emit(Event{Kind: EventLaunched}) })
	}
	return nil
}

// admit counts new MicroVMs as users of the engine and of their version.
func (e *Engine) admit(vms []*MicroVM) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.IsClosed():
		return ErrClosed
	case e.admitted+len(vms) > MaxMicroVMs:
		return errTooMany
	case !vms[0].Version.hold(len(vms), vms[0].forked):
		return ErrRetired
	}
	e.admitted += len(vms)
	e.living.Add(len(vms))
	return nil
}

// dismiss gives back a MicroVM's place, and its hold on its version.
func (e *Engine) dismiss(vm *MicroVM) {
	e.mu.Lock()
	e.admitted--
	e.mu.Unlock()
	vm.Version.release()
}

func (e *Engine) openEndpoints(vms []*MicroVM) (err error) {
	for _, vm := range vms {
		if vm.Endpoint, err = e.options.OpenEndpoint(vm); err != nil {
			return err
		}
	}
	return nil
}

// store writes the first records of MicroVMs that no one else has yet. If the caller gives up on a stalled write, that is undone.
func (e *Engine) store(vms []*MicroVM) error {
	var records []Record
	for _, vm := range vms {
		records = append(records, vm.recordLocked(vm.progress))
	}
	var decided atomic.Bool // by the write or the caller, whichever ends first
	err := e.writer.do(e.writer.untilStalled(), func() error {
		if err := e.put(records...); err != nil || !decided.Swap(true) {
			return err
		}
		for _, record := range records {
			_ = e.options.Journal.Delete(record.ID) // one that stays ends with its lifetime
		}
		return nil
	})
	if !decided.Swap(true) {
		return err
	}
	return nil
}

// discard frees what MicroVMs that never began hold. The caller does not wait for the disk.
func (e *Engine) discard(vms []*MicroVM) {
	for _, vm := range vms {
		vm.releaseMemory()
		vm.markDone()
	}
	e.living.Go(func() {
		for _, vm := range vms {
			vm.stopGuest()
			_ = vm.snapshot().Remove()
		}
	})
}

// begin makes an admitted MicroVM known, and starts its own goroutine with prepare.
func (e *Engine) begin(vm *MicroVM, prepare func()) {
	e.mu.Lock()
	e.registerLocked(vm)
	missedByClose := e.IsClosed() && e.parting.Err() == nil
	e.mu.Unlock()
	if missedByClose {
		vm.end(shutdown)
	}

	go func() {
		defer e.living.Done()
		freed := make(chan struct{})
		cancelConclude := context.AfterFunc(vm.working, func() { vm.conclude(freed) })
		vm.metadata = e.options.Metadata(vm)
		prepare()
		if !vm.live() {
			cancelConclude()
			return
		}
		close(freed)
		<-vm.Done()
		e.dismiss(vm)
		vm.saveEnd()
		e.remember(vm)
	}()
}
