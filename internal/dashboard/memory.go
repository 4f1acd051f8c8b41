package dashboard

import (
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
)

const (
	freshMemory = time.Second
	// readsPerSecond bounds the work of keeping a total, so with many guests it is older.
	readsPerSecond = 100
)

// memoryCache saves reading each guest's memory for every request, which takes dozens of system calls.
type memoryCache struct {
	// hasSnapshots is false if a suspended MicroVM keeps its guest.
	hasSnapshots func() bool
	readings     sync.Map // from an id to a reading, until it ends
}

type reading struct {
	bytes int64
	at    time.Time
}

func (c *memoryCache) mayHold(state engine.State) bool {
	return state != engine.Terminated && (state != engine.Suspended || !c.hasSnapshots())
}

// of returns zero for a MicroVM that holds none, or whose runtime cannot say.
func (c *memoryCache) of(vm *engine.Handle, state engine.State, maxAge time.Duration) int64 {
	if !c.mayHold(state) {
		return 0
	}
	if last, found := c.readings.Load(vm.ID); found && time.Since(last.(reading).at) <= maxAge {
		return last.(reading).bytes
	}
	bytes, known := vm.MemoryBytes()
	if !known {
		return 0
	}
	if _, replaced := c.readings.Swap(vm.ID, reading{bytes, time.Now()}); !replaced {
		id := vm.ID // or the whole handle would be kept until then
		vm.AfterDone(func() { c.readings.Delete(id) })
	}
	return bytes
}
