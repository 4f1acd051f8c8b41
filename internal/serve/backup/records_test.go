package backup

import (
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
)

func TestARestoreGivesEachTimerTheTimeThatItHadLeft(t *testing.T) {
	taken := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	r := records{TakenAt: taken, MicroVMs: []engine.Record{{
		StartedAt: taken, Deadline: taken,
		Progress: engine.StoredProgress{ActiveUntil: taken, ExpiresAt: taken, AppExit: &engine.AppExit{KeptUntil: taken}},
	}}}
	now := taken.Add(time.Hour)
	r.postpone(now)
	vm := r.MicroVMs[0]
	for i, moment := range []time.Time{vm.StartedAt, vm.Deadline, vm.Progress.ActiveUntil, vm.Progress.ExpiresAt, vm.Progress.AppExit.KeptUntil} {
		if !moment.Equal(now) {
			t.Errorf("timer %d is at %s", i, moment)
		}
	}
}
