package auth

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestOnlyARevocationEndsAWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keys, key := newKey(t)
		_, stopEarlier := keys.Watch(t.Context(), key.ID, 0)
		ctx, stop := keys.Watch(t.Context(), key.ID, 0)
		defer stop()
		stopEarlier()
		moveAway := func(path string, d time.Duration) {
			testkit.Check(t, os.Rename(path, path+".away"))
			time.Sleep(d)
			testkit.Check(t, os.Rename(path+".away", path))
		}
		time.Sleep(watchInterval / 2)
		moveAway(keys.storage.Where(""), time.Minute)
		moveAway(keys.storage.Where(key.ID), watchInterval)
		testkit.Check(t, os.WriteFile(keys.storage.Where(key.ID), nil, 0o600))
		time.Sleep(time.Minute)
		testkit.Check(t, ctx.Err())

		testkit.Must(keys.Revoke(key.ID))(t)
		time.Sleep(2 * watchInterval)
		if cause := context.Cause(ctx); !errors.Is(cause, ErrRevoked) {
			t.Errorf("after a revocation, the cause is %v", cause)
		}
	})
}

func TestFailuresAreCountedByHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failures := NewFailures(3, 1)
		for i := range 5 {
			if got := failures.Add(fmt.Sprintf("[2001:db8::%d]:%d", i, i)); got != (i >= 3) {
				t.Errorf("failure %d: too many is %t", i, got)
			}
		}
		// Any one other address may happen to share the counter.
		if failures.Add("192.0.2.1:1") && failures.Add("192.0.2.2:1") && failures.Add("192.0.2.3:1") {
			t.Error("other addresses are held to account")
		}
		time.Sleep(time.Second)
		if failures.Add("[2001:db8::]:1") {
			t.Error("the count does not fall")
		}
	})
}
