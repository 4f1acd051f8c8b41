package engine

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// stallTimeout is how long one write may take before callers stop waiting for the disk.
const stallTimeout = 10 * time.Second

var (
	errStalled = fault.Unavailable.Errorf("The server's disk has not finished a write in %s. Try again later.", stallTimeout)
	// errUnchanged is returned by a change that finds nothing to do.
	errUnchanged = errors.New("nothing has changed")
)

// Journal keeps the latest record of each MicroVM. That of `dev` stores only the named ones.
type Journal interface {
	// Put stores all of the records or none. What it has accepted must survive a power cut.
	Put(records ...Record) error
	Delete(id string) error
}

// writer runs writes of the journal one at a time. No lock that a reader takes is held meanwhile.
type writer struct {
	queue bounded.Queue

	mu sync.Mutex
	// healthy ends, with errStalled, when a write has stalled. It is replaced once that write returns.
	healthy     context.Context
	markStalled context.CancelCauseFunc
}

func newWriter() *writer {
	w := &writer{}
	w.healthy, w.markStalled = context.WithCancelCause(context.Background())
	return w
}

// untilStalled is the context for a write that a caller waits for. A long queue does not end it, but a stalled disk does.
func (w *writer) untilStalled() context.Context {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.healthy
}

// do waits for its turn, and calls write. If ctx ends after write has begun, write still runs to its end.
func (w *writer) do(ctx context.Context, write func() error) error {
	return w.queue.Do(ctx, func() error { return w.timed(write) })
}

func (w *writer) timed(write func() error) error {
	markStalled := w.markStalled // only the write that has the turn replaces it
	stall := time.AfterFunc(stallTimeout, func() { markStalled(errStalled) })
	err := write()
	if !stall.Stop() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.healthy, w.markStalled = context.WithCancelCause(context.Background())
	}
	return err
}

// put does nothing for an engine with no journal. It needs the writer's turn.
func (e *Engine) put(records ...Record) error {
	if e.options.Journal == nil {
		return nil
	}
	return e.options.Journal.Put(records...)
}

// change edits a copy of a MicroVM's progress, and returns its next state. It is called with the lock held,
// so it may also set what is not stored, such as a reservation of memory.
type change func(state State, p *progress) (State, error)

func noChange(state State, _ *progress) (State, error) { return state, errUnchanged }

// storeThenApply stores a change, and only then lets it take effect. A new state wakes the MicroVM's goroutine.
func (vm *MicroVM) storeThenApply(ctx context.Context, c change) error {
	return vm.engine.writer.do(ctx, func() error { return vm.storeInTurn(c) })
}

// applyThenStore is for a change after which the earlier record is still safe to continue from. A write that fails is repeated later.
func (vm *MicroVM) applyThenStore(c change) {
	_ = vm.engine.writer.do(vm.runCtx, func() error {
		if next, err := vm.preview(c); err == nil {
			vm.apply(next, false)
		}
		return vm.storeInTurn(noChange) // which writes, since apply has marked the record as unsaved
	})
}

func (vm *MicroVM) storeIfStale(ctx context.Context) error {
	if !vm.current().unsaved {
		return nil
	}
	return vm.storeThenApply(ctx, noChange)
}

// storeInTurn is storeThenApply for a caller that has the writer's turn.
func (vm *MicroVM) storeInTurn(c change) error {
	next, err := vm.preview(c)
	switch {
	case errors.Is(err, errUnchanged) && !next.unsaved:
		return nil
	case err != nil && !errors.Is(err, errUnchanged):
		return err
	}
	if err := vm.engine.put(vm.record(next)); err != nil {
		return err
	}
	vm.apply(next, true)
	return nil
}

// preview returns a copy of what the MicroVM would be after a change.
func (vm *MicroVM) preview(c change) (shared, error) {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	next := vm.shared
	if vm.leaving && !vm.state.isEnding() {
		return next, ErrMoved
	}
	state, err := c(vm.state, &next.progress)
	if vm.leaving && errors.Is(err, ErrTerminated) { // only its copy here has ended
		err = ErrMoved
	}
	next.state = state
	return next, cmp.Or(err, checkTransition(vm.state, state))
}

// apply lets a previewed change take effect.
func (vm *MicroVM) apply(next shared, stored bool) {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	if next.leaving && !vm.leaving {
		next.leaving = !vm.state.isEnding() // a termination that has come since the preview wins
		vm.notifyLocked()                   // those who wait must look elsewhere
	}
	vm.progress = next.progress
	if vm.state == Terminated { // since the preview
		vm.private = Private{}
	}
	_ = vm.transitionLocked(next.state) // it fails only if a termination has come since the preview, and that wins
	vm.unsaved = !stored || vm.state != next.state
	vm.endSaved = vm.endSaved || stored && next.state.isEnding()
	vm.engine.options.Changed(vm)
}
