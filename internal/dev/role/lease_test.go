package role

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/aws/imds"
)

func forAnHour() imds.Credentials {
	return imds.Credentials{AccessKeyID: "key", Expiration: time.Now().Add(time.Hour)}
}

func TestRenewal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var down atomic.Bool
		var fetches, warnings atomic.Int32
		l := newLease()
		l.setFirst(forAnHour())
		go l.renew(t.Context(), func(context.Context) (imds.Credentials, error) {
			if down.Load() {
				return imds.Credentials{}, errors.New("down")
			}
			fetches.Add(1)
			return forAnHour(), nil
		}, func(error) { warnings.Add(1) })

		for range 8*60 + 10 {
			time.Sleep(time.Minute)
			if got, err := l.credentials(t.Context()); err != nil || time.Until(got.Expiration) < 15*time.Minute {
				t.Fatalf("at %s: %+v, %v", time.Now(), got, err)
			}
		}
		if n := fetches.Load(); n != 12 {
			t.Errorf("renewed %d times in 8 hours", n)
		}

		down.Store(true)
		time.Sleep(45 * time.Minute)
		if _, err := l.credentials(t.Context()); err != nil {
			t.Errorf("a failed renewal took away good credentials: %v", err)
		}
		time.Sleep(time.Hour)
		if _, err := l.credentials(t.Context()); err == nil || warnings.Load() != 1 {
			t.Errorf("after they expired: %v, with %d warnings", err, warnings.Load())
		}
		down.Store(false)
		time.Sleep(time.Minute)
		if _, err := l.credentials(t.Context()); err != nil {
			t.Errorf("after AWS came back: %v", err)
		}
	})
}

func TestARequestWaitsForTheOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, first := range []imds.Credentials{forAnHour(), {}} {
			l := newLease()
			time.AfterFunc(time.Minute, func() { l.setFirst(first) })
			if got, err := l.credentials(t.Context()); got != first || (err == nil) != (first.AccessKeyID != "") {
				t.Errorf("got %+v, %v; want %+v", got, err, first)
			}
		}
	})
}
