package role

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/sandpit/sandpit/internal/aws/imds"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	// renewWithin must exceed 15 minutes, which is how long before expiry some SDKs ask for new credentials.
	renewWithin = 20 * time.Minute
	// checkInterval is short because timers stop while a laptop sleeps.
	checkInterval = 5 * time.Second
	// renewalInterval separates one attempt at renewal from the next.
	renewalInterval = 30 * time.Second
)

var errNoCredentials = errors.New("there are no credentials")

// fetcher gets new credentials.
type fetcher func(context.Context) (imds.Credentials, error)

// lease holds one sandbox's credentials. They are renewed ahead of time, since
// a guest's SDK allows the credentials service as little as a second.
type lease struct {
	roleFound atomic.Bool
	ready     chan struct{}
	current   atomic.Pointer[imds.Credentials]
}

func newLease() *lease { return &lease{ready: make(chan struct{})} }

// setFirst stores the result of the first attempt, which is zero if that failed.
func (l *lease) setFirst(first imds.Credentials) {
	l.current.Store(&first)
	close(l.ready)
}

func (l *lease) await(ctx context.Context) error {
	select {
	case <-l.ready:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *lease) credentials(ctx context.Context) (imds.Credentials, error) {
	if err := l.await(ctx); err != nil {
		return imds.Credentials{}, err
	}
	if l.remaining() <= 0 {
		return imds.Credentials{}, errNoCredentials
	}
	return *l.current.Load(), nil
}

// remaining is the time until the credentials expire, by the wall clock.
func (l *lease) remaining() time.Duration { return time.Until(l.current.Load().Expiration.Round(0)) }

// renew runs until ctx ends. It calls failing for the first of each run of failures.
func (l *lease) renew(ctx context.Context, fetch fetcher, failing func(error)) {
	for pause, healthy := checkInterval, true; bounded.Sleep(ctx, pause); {
		pause = checkInterval
		if l.remaining() > renewWithin {
			continue
		}
		next, err := fetch(ctx)
		if err == nil {
			l.current.Store(&next)
		} else if healthy && ctx.Err() == nil {
			failing(err)
		}
		pause, healthy = renewalInterval, err == nil
	}
}
