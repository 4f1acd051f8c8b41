package engine

import (
	"context"
	"time"

	"github.com/sandpit/sandpit/internal/guest"
)

// activitySaves is how often in each MaxIdle a busy MicroVM's record is brought up to date.
const activitySaves = 10

// Touch counts as activity at the endpoint.
func (vm *MicroVM) Touch() {
	vm.lastActive.Store(int64(time.Since(vm.StartedAt)))
}

// KeepAwake keeps the MicroVM from going idle until release is called, once.
func (vm *MicroVM) KeepAwake() (release func()) {
	vm.keptAwake.Add(1)
	return func() {
		vm.Touch()
		vm.keptAwake.Add(-1)
	}
}

// AutoResumes reports whether traffic resumes the MicroVM.
func (l *Launch) AutoResumes() bool { return l.AutoResume || l.Idle != nil && l.Idle.AutoResume }

func (vm *MicroVM) idleFor() time.Duration {
	if vm.keptAwake.Load() > 0 || vm.AppExit() != nil { // after an exit, the policy must not take the files away early
		return 0
	}
	return time.Since(vm.StartedAt) - time.Duration(vm.lastActive.Load())
}

// applyIdlePolicy suspends or terminates a running MicroVM, if it is idle.
func (vm *MicroVM) applyIdlePolicy() {
	if vm.idleFor() >= vm.Idle.MaxIdle {
		vm.countCommandsAsActivity()
	}
	if vm.idleFor() < vm.Idle.MaxIdle {
		return
	}
	if vm.Idle.MaxSuspended == 0 {
		vm.end(ending{cause: ByIdleness, reason: reasonLifetime, callHook: true})
	} else if err := vm.requestSuspend(ByIdleness); err != nil {
		vm.emit(Event{Kind: EventTrouble, Err: explain(err, notSuspended)})
		vm.Touch() // so that it is tried again after another MaxIdle
	}
}

// countCommandsAsActivity asks the guest, since only it knows of detached commands.
func (vm *MicroVM) countCommandsAsActivity() {
	ctx, cancel := context.WithTimeout(vm.runCtx, queryTimeout)
	defer cancel()
	conn, err := vm.guest.Commands(ctx)
	if err != nil {
		return
	}
	defer conn.Close()
	if reply, err := conn.Do(ctx, guest.CommandRequest{Action: guest.List}); err == nil && reply.QuietFor != nil {
		seen, ran := vm.lastActive.Load(), int64(time.Since(vm.StartedAt)-max(*reply.QuietFor, 0))
		vm.lastActive.CompareAndSwap(seen, max(seen, ran))
	}
}

// saveActivity stores the time of the last traffic. If it fails, at worst the next server suspends the MicroVM early.
func (vm *MicroVM) saveActivity() {
	_ = vm.storeThenApply(vm.engine.writer.untilStalled(), func(state State, _ *progress) (State, error) { return state, nil })
}
