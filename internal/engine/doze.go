package engine

import (
	"time"

	"github.com/sandpit/sandpit/internal/runtime"
)

// dozeTime is how long the guest of a suspended MicroVM is kept, frozen, in case a resume comes soon.
const dozeTime = 3 * time.Second

// dozer is such a guest. Its snapshot is on disk, and is what the MicroVM's record names.
type dozer struct {
	runtime.Savable
	cost  int64
	until time.Time
}

// dozeOrStop keeps the guest if a resume is waiting already, or if one is likely and there is memory to spare.
func (vm *MicroVM) dozeOrStop(g runtime.Savable, cause Cause) {
	e, cost := vm.engine, vm.snapshot().Bytes()+guestOverheadBytes
	withinBudget := e.waitingBytes.Add(cost) <= waitingBudgetBytes
	awaited := vm.currentProgress().queued == Pending || vm.awaiting.Load() > 0 && vm.Idle != nil && vm.Idle.AutoResume
	keep := awaited || cause == ByRequest && withinBudget && e.memory.check(cost) == nil
	if !keep || withTimeout(vm.working, controlTimeout, g.Standby) != nil {
		e.waitingBytes.Add(-cost)
		vm.stopGuest()
		return
	}
	vm.mu.Lock()
	defer vm.mu.Unlock()
	vm.guest, vm.halted, vm.dozer = nil, false, &dozer{g, cost, time.Now().Add(dozeTime)}
}

// takeDozer returns nil if there is none.
func (vm *MicroVM) takeDozer() runtime.Savable {
	vm.mu.Lock()
	d := vm.dozer
	vm.dozer = nil
	vm.mu.Unlock()
	if d == nil {
		return nil
	}
	vm.engine.waitingBytes.Add(-d.cost)
	return d.Savable
}

// wakeDozer reports false if the snapshot must be restored instead.
func (vm *MicroVM) wakeDozer() bool {
	g := vm.takeDozer()
	if g == nil {
		return false
	}
	vm.setGuest(g)
	if hasEnded(g, 0) || withTimeout(vm.working, controlTimeout, g.Continue) != nil {
		vm.stopGuest()
		return false
	}
	return true
}
