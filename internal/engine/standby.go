package engine

import "time"

// standbyTime is how long the guest of a suspended MicroVM is kept, frozen, in case a resume comes soon.
const standbyTime = 3 * time.Second

// standbyGuest is such a guest. It is only a cache: the record points to the snapshot.
type standbyGuest struct {
	guest *guestHandle
	bytes int64
	until time.Time
}

// standbyOrStop keeps the guest if a resume is waiting already, or if one is likely and there is memory to spare.
func (vm *MicroVM) standbyOrStop() {
	e, cur := vm.engine, vm.current()
	bytes, measured := vm.MemoryBytes()
	if !measured {
		bytes = e.footprint(vm.snapshot()).OwnBytes
	}
	frozenBytes := e.frozenBytes.Add(bytes) // given back below, unless the guest is kept
	likely := cur.cause == ByRequest && frozenBytes <= frozenBudgetBytes && e.memory.check(bytes) == nil
	awaited := cur.queued == Pending || (vm.keptAwake.Load() > 0 && vm.AutoResumes())
	if awaited || likely {
		if err := withTimeout(vm.runCtx, controlTimeout, vm.guest.savable.Standby); err == nil {
			vm.mu.Lock()
			defer vm.mu.Unlock()
			vm.guest, vm.halted, vm.standby = nil, false, &standbyGuest{vm.guest, bytes, time.Now().Add(standbyTime)}
			return
		}
	}
	e.frozenBytes.Add(-bytes)
	vm.stopGuest()
}

// takeStandby returns nil if there is none.
func (vm *MicroVM) takeStandby() *guestHandle {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	standby := vm.standby
	if standby == nil {
		return nil
	}
	vm.standby = nil
	vm.engine.frozenBytes.Add(-standby.bytes)
	return standby.guest
}
