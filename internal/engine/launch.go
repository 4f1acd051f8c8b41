package engine

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/google/uuid"
)

var errTooMany = capacityError(fmt.Sprintf("a server may have %d MicroVMs that have not ended; terminate some", MaxMicroVMs))

// Launch makes a MicroVM, and returns while it is still Pending.
func (e *Engine) Launch(version *Version, launch Launch) (*MicroVM, error) {
	from := source{kind: fromImage, owesResume: version.OwesResume, owesRun: true}
	vm := newMicroVM(e, newID(), version, launch, Pending, progress{source: from})
	if err := vm.reserve(); err != nil {
		return nil, err
	}
	if err := e.create(vm); err != nil {
		return nil, err
	}
	return vm, nil
}

// reserve gives a new MicroVM a spare, or else memory.
func (vm *MicroVM) reserve() error {
	if vm.source.kind == fromSnapshot {
		return vm.reserveMemory(vm.engine.footprint(vm.snapshot()))
	}
	if vm.spare = vm.Version.pool.take(); vm.spare != nil {
		return nil
	}
	return vm.reserveMemory(vm.Version.footprint())
}

func newID() string { return "microvm-" + uuid.NewString() }

// create stores and starts new MicroVMs of one version: all of them, or none. If it fails, it frees what they hold.
func (e *Engine) create(vms ...*MicroVM) error {
	if err := e.admit(vms); err != nil {
		e.discard(vms)
		return err
	}
	if err := e.openAndStore(vms); err != nil {
		e.discard(vms)
		for _, vm := range vms {
			e.releaseSlot(vm)
			e.tasks.Done()
		}
		return err
	}
	for _, vm := range vms {
		e.spawn(vm, func() { vm.emit(Event{Kind: EventLaunched}) })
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
	}
	if err := vms[0].Version.hold(len(vms), vms[0].source.kind == fromImage); err != nil {
		return err
	}
	e.admitted += len(vms)
	e.tasks.Add(len(vms))
	return nil
}

// releaseSlot gives back a MicroVM's place, and its hold on its version.
func (e *Engine) releaseSlot(vm *MicroVM) {
	e.mu.Lock()
	e.admitted--
	e.mu.Unlock()
	vm.Version.release()
}

// openAndStore gives new MicroVMs their endpoints, and writes their first records.
// If the caller gives up on a stalled write, the write is undone.
func (e *Engine) openAndStore(vms []*MicroVM) (err error) {
	var records []Record
	for _, vm := range vms {
		if vm.Endpoint, err = e.options.OpenEndpoint(vm); err != nil {
			return err
		}
		records = append(records, vm.record(vm.current()))
	}
	// The write and the caller's giving up race. Whichever is first decides whether the MicroVMs exist.
	var decided atomic.Bool
	isFirst := func() bool { return decided.CompareAndSwap(false, true) }
	err = e.writer.do(e.writer.untilStalled(), func() error {
		if err := e.put(records...); err != nil || isFirst() {
			return err
		}
		for _, record := range records { // the caller has been refused
			_ = e.options.Journal.Delete(record.ID) // one that stays ends with its lifetime
		}
		return nil
	})
	if isFirst() { // the write has failed, or has not ended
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
	e.tasks.Go(func() {
		for _, vm := range vms {
			vm.stopGuest()
			_ = vm.snapshot().Remove()
		}
	})
}

// spawn registers an admitted MicroVM, and starts its goroutine, which calls prepare and then loop.
func (e *Engine) spawn(vm *MicroVM, prepare func()) {
	e.register(vm)
	if e.IsClosed() && e.detaching.Err() == nil { // Close may have missed it
		vm.end(shutdown)
	}

	go func() {
		defer e.tasks.Done()
		freed := make(chan struct{})
		cancelFinish := context.AfterFunc(vm.runCtx, func() { vm.finishTermination(freed) })
		vm.metadata = e.options.Metadata(vm)
		prepare()
		if ended := vm.loop(); !ended {
			cancelFinish()
			return
		}
		close(freed)
		<-vm.Done()
		e.releaseSlot(vm)
		vm.saveEnd()
		e.keepTerminated(vm)
	}()
}
