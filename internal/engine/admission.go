package engine

import (
	"fmt"
	"sync"
)

// guestOverheadBytes is what gVisor or a guest's kernel takes before it holds any of the app's memory.
const guestOverheadBytes = 32 << 20

// Each takes the MiB that are needed, and those that are free.
const (
	memoryRefusal = "this machine has too little free memory: the MicroVM needs %d MiB, and %d MiB are free beyond the reserve"
	diskRefusal   = "this machine has too little free disk: about %d MiB are needed, and %d MiB are free beyond the reserve; " +
		"terminate suspended MicroVMs, or delete images"
)

// capacityError matches [ErrCapacity].
type capacityError string

func (e capacityError) Error() string { return string(e) }
func (capacityError) Unwrap() error   { return ErrCapacity }

// admission hands out memory or disk by what is really free, since the sizes of guests are only ceilings.
type admission struct {
	// free is nil if nothing is measured.
	free    func() int64
	refusal string

	mu sync.Mutex
	// reserved is what has been admitted, and is not yet in use.
	reserved int64
}

// admit sets bytes aside. Call release, once, when they have been taken or never will be.
func (a *admission) admit(bytes int64) (release func(), err error) {
	if a.free == nil {
		return func() {}, nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if free := a.free() - a.reserved; free < bytes {
		return nil, capacityError(fmt.Sprintf(a.refusal, max(1, bytes>>20), max(0, free)>>20))
	}
	a.reserved += bytes
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.reserved -= bytes
	}, nil
}

func (a *admission) check(bytes int64) error {
	release, err := a.admit(bytes)
	if err == nil {
		release()
	}
	return err
}

// CheckDiskRoom fails with [ErrCapacity] if writing that much would take from the disk's reserve.
func (e *Engine) CheckDiskRoom(bytes int64) error { return e.disk.check(bytes) }

// snapshotEstimate is about what a snapshot of its guest would take.
func (vm *MicroVM) snapshotEstimate() int64 {
	if g := vm.current().guest; g != nil && g.sizable != nil {
		return g.sizable.SnapshotBytes()
	}
	return 0
}

// reserveMemory sets memory aside for a guest from a snapshot of that size, unless that has been done.
func (vm *MicroVM) reserveMemory(snapshotBytes int64) error {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	return vm.reserveMemoryLocked(snapshotBytes)
}

func (vm *MicroVM) reserveMemoryLocked(snapshotBytes int64) (err error) {
	if vm.reservation == nil {
		vm.reservation, err = vm.engine.memory.admit(snapshotBytes + guestOverheadBytes)
	}
	return err
}

func (vm *MicroVM) releaseMemory() {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	if vm.reservation != nil {
		vm.reservation()
		vm.reservation = nil
	}
}
