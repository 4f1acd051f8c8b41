package engine_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime/fake"
)

func TestIdlenessCountsFromTheEndOfADetachedCommand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const runsFor = 10*time.Minute + 20*time.Second
		r := newRig(t, &fake.Runtime{Commands: func(age time.Duration) guest.CommandReply {
			return guest.CommandReply{QuietFor: new(max(age-runsFor, 0))}
		}}, 0)
		vm := r.run(r.load(allHooks), engine.Launch{Idle: &engine.IdlePolicy{MaxIdle: time.Minute, MaxSuspended: time.Hour}})
		r.after(runsFor+59*time.Second, vm, engine.Running)
		r.after(time.Second, vm, engine.Suspended)
	})
}

func TestAGuestCannotNameItsCommand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &fake.Runtime{Commands: func(time.Duration) guest.CommandReply {
			return guest.CommandReply{Status: guest.CommandStatus{ID: "\x1b]0;title\a"}}
		}}, 0)
		status, err := r.run(r.load(allHooks), engine.Launch{}).Commands().Start(t.Context(), guest.Command{Args: []string{"true"}})
		if err != nil || !strings.HasPrefix(status.ID, "cmd-") {
			t.Errorf("got %q, %v", status.ID, err)
		}
	})
}
