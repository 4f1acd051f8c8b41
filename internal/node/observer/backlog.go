package observer

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
)

// backlogTimeout is how long filters and the console may hold up a suspend, a
// termination or the server's stop, each of which waits for all that the guest has printed.
const backlogTimeout = 2 * time.Second

// backlogs holds the time that they have taken of each MicroVM that is stopping.
type backlogs struct {
	spent sync.Map
	// closing is set once the node is being closed.
	closing atomic.Bool
}

// isStopping reports whether something may be waiting for the output of a MicroVM in that state.
// The guest of a suspended one is kept for a moment, and is stopped only then.
func (b *backlogs) isStopping(state engine.State) bool {
	return state == engine.Suspending || state == engine.Suspended || state == engine.Terminating || b.closing.Load()
}

// within calls work, unless the MicroVM is stopping and has no time left for it.
func (b *backlogs) within(vm *engine.MicroVM, stopping bool, work func()) {
	if !stopping {
		work()
		return
	}
	entry, _ := b.spent.LoadOrStore(vm, new(atomic.Int64))
	if spent := entry.(*atomic.Int64); time.Duration(spent.Load()) < backlogTimeout {
		began := time.Now()
		work()
		spent.Add(int64(time.Since(began)))
	}
}

// reset reports whether the MicroVM ran out of time, and gives it all its time again.
func (b *backlogs) reset(vm *engine.MicroVM) (ranOut bool) {
	entry, found := b.spent.LoadAndDelete(vm)
	return found && time.Duration(entry.(*atomic.Int64).Load()) >= backlogTimeout
}
