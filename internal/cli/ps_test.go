package cli

import (
	"testing"
	"time"

	"github.com/sandpit/sandpit/client"
)

func TestPSSaysWhatHappensNextAndWhen(t *testing.T) {
	now := time.Now()
	for want, vm := range map[string]client.Description{
		"ends in 1m30s":    {State: client.Running, Deadline: now.Add(90 * time.Second)},
		"suspends in 8h0m": {State: client.Running, Deadline: now.Add(8*time.Hour - time.Second), SuspendAtDeadline: true},
		"ends in 30d":      {State: client.Suspended, Deadline: now, SuspendAtDeadline: true, ExpiresAt: now.Add(720 * time.Hour)},
		"ends in 5m0s":     {State: client.Suspended, Deadline: now.Add(time.Hour), ExpiresAt: now.Add(5 * time.Minute)},
		"ends in 1h0m":     {State: client.Suspended, Deadline: now.Add(time.Hour), ExpiresAt: now.Add(5 * time.Hour)},
		"-":                {State: client.Terminated, Deadline: now},
	} {
		if got := describeDeadline(vm, now); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
