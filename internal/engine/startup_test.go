package engine_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime/fake"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestTheReadyCommandIsRepeatedForALimitedTime(t *testing.T) {
	for readyAfter, want := range map[time.Duration]string{4 * time.Minute: "<nil>", 6 * time.Minute: "did not succeed within 5 minutes\nThe app's last output:\n  not yet\n"} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, &fake.Runtime{Commands: func(age time.Duration) guest.CommandReply {
				reply := guest.CommandReply{Status: guest.CommandStatus{Ended: true}}
				if age < readyAfter {
					reply.Status.ExitCode, reply.Output = 1, []guest.Chunk{{Data: []byte("not yet\n")}}
				}
				return reply
			}}, 0)
			began := time.Now()
			_, err := r.build(engine.Image{MemoryMiB: 512, Startup: engine.Startup{Ready: "check"}})
			testkit.Contains(t, fmt.Sprint(err), want)
			if took := time.Since(began); took.Round(time.Minute) != min(readyAfter, 5*time.Minute) {
				t.Errorf("it took %s", took)
			}
		})
	}
}
