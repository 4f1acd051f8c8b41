package observer

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
)

func TestSlowFiltersHoldUpAStopOnlyBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b backlogs
		vm := &engine.MicroVM{}
		for state, want := range map[engine.State]int{engine.Running: 100, engine.Suspending: 4, engine.Suspended: 4, engine.Terminating: 4} {
			counted := 0
			for range 100 {
				time.Sleep(time.Minute) // as in a long hook, which takes none of the filters' time
				b.within(vm, b.isStopping(state), func() { counted++; time.Sleep(backlogTimeout / 4) })
			}
			if ranOut := b.reset(vm); counted != want || ranOut != (want < 100) {
				t.Errorf("%s: %d lines were counted, and ranOut is %v", state, counted, ranOut)
			}
		}
	})
}
