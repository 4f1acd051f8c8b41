package engine

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/runtime"
)

// shutdownTimeout is how long a shutdown waits with no MicroVM finishing.
const shutdownTimeout = 5 * time.Second

var shutdown = ending{cause: ByShutdown, reason: reasonSuccess, callHook: true}

// Close terminates every MicroVM at once, waits until nothing is left or what is left
// is stuck, and says how many there were. When ctx ends it stops waiting for their hooks.
func (e *Engine) Close(ctx context.Context) (terminated int) {
	versions := e.refuseLaunches(false)
	all := e.List()
	for _, vm := range all {
		if vm.end(shutdown) {
			terminated++
		}
		defer context.AfterFunc(ctx, vm.abandonHook)()
	}
	for _, version := range versions {
		version.Retire()
	}
	for _, vm := range all {
		<-vm.Done()
	}
	e.living.Wait(shutdownTimeout)
	return terminated
}

// Detach is Close for an engine whose MicroVMs another is to Adopt. It lets each
// finish its transition, unless that is slow: the next engine then finishes it, as after a crash.
// It says how many are left. It reports false, and does nothing, if the runtime's guests cannot be adopted.
func (e *Engine) Detach() (left int, ok bool) {
	if _, ok := e.options.Runtime.(runtime.Adopter); !ok || e.options.Journal == nil {
		return 0, false
	}
	for _, version := range e.refuseLaunches(true) {
		version.Retire()
	}
	e.living.Wait(shutdownTimeout)
	for _, vm := range e.List() {
		if vm.Status().State != Terminated {
			left++
		}
	}
	return left, true
}

// IsClosed reports whether Close or Detach has begun.
func (e *Engine) IsClosed() bool { return e.open.Err() != nil }

// refuseLaunches returns the versions that have yet to be retired.
func (e *Engine) refuseLaunches(parting bool) []*Version {
	e.mu.Lock()
	defer e.mu.Unlock()
	if parting {
		e.beginParting()
	}
	e.markClosed()
	return slices.Collect(maps.Keys(e.versions))
}

// leave lets go of the guest. What is asked of the MicroVM from now on is only recorded.
func (vm *MicroVM) leave() {
	if vm.currentProgress().holder == "" { // the next engine starts from a snapshot
		vm.stopGuest()
	}
	if vm.guest != nil {
		vm.guest.(runtime.Persistent).Detach()
	}
	if vm.isUnsaved() || vm.Idle != nil && vm.Status().State == Running {
		vm.saveActivity()
	}
}

// tasks counts goroutines as a [sync.WaitGroup] does, but a wait for them has an end. The zero value is ready for use.
type tasks struct {
	mu      sync.Mutex
	running int
	// ended is closed when the next one ends. It is nil if no one waits.
	ended chan struct{}
}

func (t *tasks) Add(n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running += n
}

func (t *tasks) Done() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running--
	if t.ended != nil {
		close(t.ended)
		t.ended = nil
	}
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
	for {
		t.mu.Lock()
		if t.ended == nil {
			t.ended = make(chan struct{})
		}
		running, ended := t.running, t.ended
		t.mu.Unlock()
		if running == 0 {
			return
		}
		select {
		case <-ended:
		case <-time.After(timeout):
			return
		}
	}
}
