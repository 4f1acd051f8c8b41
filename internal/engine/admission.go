package engine

import (
	"fmt"
	"sync"

	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/snapshot"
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
	// free is nil if nothing is measured. It counts file cache as free, and so also the pages that guests share.
	free    func() int64
	refusal string
	// sharer is nil if guests share nothing.
	sharer runtime.Sharer

	mu sync.Mutex
	// reserved has what has been admitted, and is not yet in use.
	reserved map[*runtime.Footprint]struct{}
}

// admit sets bytes aside. Call release, once, when they have been taken or never will be.
func (a *admission) admit(bytes int64) (release func(), err error) {
	return a.admitGuest(runtime.Footprint{OwnBytes: bytes})
}

// admitGuest is admit for a guest that may share. All pages that guests share count once.
// So there is always room for the new guest to write to all of its pages, though not for all clones to do so.
func (a *admission) admitGuest(wanted runtime.Footprint) (release func(), err error) {
	if a.free == nil {
		return func() {}, nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	free, othersShare := a.free(), runtime.SharedPages{}
	if a.sharer != nil {
		othersShare = a.sharer.SharedPages()
	}
	for other := range a.reserved {
		free -= other.OwnBytes
		othersShare.Add(other.Shared)
	}
	for file, bytes := range othersShare {
		free -= max(0, bytes-wanted.Shared[file])
	}
	if needed := wanted.OwnBytes + wanted.Shared.Bytes(); free < needed {
		return nil, capacityError(fmt.Sprintf(a.refusal, max(1, needed>>20), max(0, free)>>20))
	}
	if a.reserved == nil {
		a.reserved = map[*runtime.Footprint]struct{}{}
	}
	a.reserved[&wanted] = struct{}{}
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.reserved, &wanted)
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

// footprint is about what a guest from the snapshot would hold, with its kernel.
func (e *Engine) footprint(from snapshot.Snapshot) runtime.Footprint {
	if sharer := e.memory.sharer; sharer != nil {
		if footprint, err := sharer.Footprint(from.Dir); err == nil { // the restore reports what is wrong
			footprint.OwnBytes += guestOverheadBytes
			return footprint
		}
	}
	return runtime.Footprint{OwnBytes: from.Bytes() + guestOverheadBytes}
}

// reserveMemory sets memory aside for a guest, unless that has been done.
func (vm *MicroVM) reserveMemory(footprint runtime.Footprint) error {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	return vm.reserveMemoryLocked(footprint)
}

func (vm *MicroVM) reserveMemoryLocked(footprint runtime.Footprint) (err error) {
	if vm.reservation == nil {
		vm.reservation, err = vm.engine.memory.admitGuest(footprint)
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
