package engine

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sandpit/sandpit/internal/util/bounded"
)

// shutdownTimeout is how long a shutdown waits with no MicroVM finishing.
const shutdownTimeout = 5 * time.Second

var shutdown = ending{cause: ByShutdown, reason: reasonSuccess, callHook: true, evenIfLeft: true}

// Close terminates every MicroVM at once, waits until nothing is left or what is left
// is stuck, and says how many there were. When ctx ends it stops waiting for their hooks.
func (e *Engine) Close(ctx context.Context) (terminated int) {
	e.refuseLaunches()
	terminated = terminateAll(ctx, e.List())
	e.tasks.Wait(shutdownTimeout)
	return terminated
}

func terminateAll(ctx context.Context, all []*MicroVM) (terminated int) {
	for _, vm := range all {
		if began := vm.end(shutdown); began {
			terminated++
		}
		defer context.AfterFunc(ctx, vm.cancelTeardown)()
	}
	for _, vm := range all {
		<-vm.Done()
	}
	return terminated
}

// Detach is Close for an engine whose MicroVMs another is to Adopt. It lets each
// finish its step, unless that is slow: the next engine then finishes it, as after a crash.
// It says how many are left. It reports false, and does nothing, if the runtime's guests cannot be adopted.
func (e *Engine) Detach() (left int, ok bool) {
	if e.adopter == nil || e.options.Journal == nil {
		return 0, false
	}
	e.beginDetach() // before the engine closes, so that spawn does not take this for a Close
	e.refuseLaunches()
	e.tasks.Wait(shutdownTimeout)
	for _, vm := range e.List() {
		if vm.Status().State != Terminated {
			left++
		}
	}
	return left, true
}

// IsClosed reports whether Close or Detach has begun.
func (e *Engine) IsClosed() bool { return e.closed.Err() != nil }

func (e *Engine) refuseLaunches() {
	e.mu.Lock()
	e.markClosed()
	versions := slices.Collect(maps.Keys(e.versions))
	e.mu.Unlock()
	for _, version := range versions {
		version.Retire()
	}
}

// detach lets go of the guest. What is asked of the MicroVM from now on is only recorded.
func (vm *MicroVM) detach() {
	if vm.current().source.kind != fromGuest { // the next engine starts from a snapshot
		vm.stopGuest()
	}
	if vm.guest != nil {
		vm.guest.persistent.Detach()
	}
	if cur := vm.current(); cur.unsaved || (vm.Idle != nil && cur.state == Running) {
		vm.saveActivity()
	}
}

// tasks counts goroutines as a [sync.WaitGroup] does, but its Wait has a timeout.
type tasks struct {
	running atomic.Int64
	ended   chan struct{} // has room for one signal
}

func (t *tasks) Add(n int) { t.running.Add(int64(n)) }

func (t *tasks) Done() {
	t.running.Add(-1)
	bounded.Signal(t.ended)
}

func (t *tasks) Go(task func()) {
	t.Add(1)
	go func() {
		defer t.Done()
		task()
	}()
}

// Wait returns when all have ended, or none has for the length of timeout.
func (t *tasks) Wait(timeout time.Duration) {
	for t.running.Load() > 0 {
		select {
		case <-t.ended:
		case <-time.After(timeout):
			return
		}
	}
}
