package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/util/fault"
)

// stallTimeout is how long one write may take before callers stop waiting for the disk.
const stallTimeout = 10 * time.Second

var (
	errStalled = fault.Unavailable.Errorf("The server's disk has not finished a write in %s. Try again later.", stallTimeout)
	// errUnchanged is returned by a change that finds nothing to do.
	errUnchanged = errors.New("nothing has changed")
)

// Journal keeps the records of MicroVMs.
type Journal interface {
	// Put stores all of the records or none. What it has accepted must survive a power cut.
	Put(records ...Record) error
	Delete(id string) error
}

// writer runs writes of the journal one at a time. No lock that a reader takes is held meanwhile.
type writer struct {
	turn chan struct{} // a semaphore

	mu sync.Mutex
	// patient ends, with errStalled, when a write has stalled. It is replaced once that write returns.
	patient context.Context
	giveUp  context.CancelCauseFunc
}

func newWriter() *writer {
	w := &writer{turn: make(chan struct{}, 1)}
	w.patient, w.giveUp = context.WithCancelCause(context.Background())
	return w
}

// untilStalled is the context for a write that a caller waits for. A long queue does not end it, but a stalled disk does.
func (w *writer) untilStalled() context.Context {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.patient
}

// do waits for its turn, and calls write. If ctx ends after write has begun, write still runs to its end.
func (w *writer) do(ctx context.Context, write func() error) error {
	select {
	case w.turn <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	result := make(chan error, 1)
	go func() {
		defer func() { <-w.turn }()
		result <- w.timed(write)
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (w *writer) timed(write func() error) error {
	giveUp := w.giveUp // only the holder of the turn replaces it
	stall := time.AfterFunc(stallTimeout, func() { giveUp(errStalled) })
	err := write()
	if !stall.Stop() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.patient, w.giveUp = context.WithCancelCause(context.Background())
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

// commit stores a change of the MicroVM's progress, and only then lets it take effect. Change is called with the lock held.
func (vm *MicroVM) commit(ctx context.Context, change func(*progress) error) error {
	return vm.engine.writer.do(ctx, func() error {
		vm.mu.Lock()
		next := vm.progress
		err := change(&next)
		record, unsaved := vm.recordLocked(next), vm.unsaved
		vm.mu.Unlock()

		switch {
		case errors.Is(err, errUnchanged) && !unsaved:
			return nil
		case err != nil && !errors.Is(err, errUnchanged):
			return err
		}
		if err := vm.engine.put(record); err != nil {
			return err
		}
		vm.mu.Lock()
		defer vm.mu.Unlock()
		vm.noteSavedLocked(record)
		vm.setProgressLocked(next)
		return nil
	})
}

// apply lets a change take effect at once, and then stores it. It is for changes that
// the earlier record is still safe to continue from. If the write fails, a later save makes up for it.
func (vm *MicroVM) apply(ctx context.Context, change func(*progress) error) error {
	return vm.engine.writer.do(ctx, func() error {
		vm.mu.Lock()
		next := vm.progress
		if change(&next) == nil {
			vm.setProgressLocked(next)
			vm.unsaved = true
		}
		record, unsaved := vm.recordLocked(next), vm.unsaved
		vm.mu.Unlock()

		if !unsaved {
			return nil
		}
		if err := vm.engine.put(record); err != nil {
			return err
		}
		vm.mu.Lock()
		defer vm.mu.Unlock()
		vm.noteSavedLocked(record)
		return nil
	})
}

// save stores the record, if it is behind.
func (vm *MicroVM) save(ctx context.Context) error {
	if !vm.isUnsaved() {
		return nil
	}
	return vm.apply(ctx, func(*progress) error { return errUnchanged })
}

func (vm *MicroVM) isUnsaved() bool {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	return vm.unsaved
}

// noteSavedLocked allows for an end that began, or finished, during the write.
func (vm *MicroVM) noteSavedLocked(record Record) {
	vm.unsaved = vm.ending != nil && record.Status.State != vm.stateLocked()
	vm.endSaved = record.Status.State == Terminating || record.Status.State == Terminated
}

func (vm *MicroVM) setProgressLocked(next progress) {
	before := vm.progress
	vm.progress = next
	if next.state != before.state {
		vm.notifyLocked()
	}
}
