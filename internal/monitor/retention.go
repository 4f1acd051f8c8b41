package monitor

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	// retentionRetry spaces out the tries at a log store that fails.
	retentionRetry = time.Minute
	// retentionTimeout is how long the last try may hold up Close.
	retentionTimeout = time.Second
)

// retention holds the settings that are not yet in the log store. They are stored in the background, because a guest's first
// line waits for Watch.
type retention struct {
	// changed signals that pending may have entries.
	changed chan struct{}

	mu      sync.Mutex
	pending map[string]time.Duration // by source
}

func (r *retention) set(source string, keep time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pending[source] = keep
	bounded.Signal(r.changed)
}

// flush passes each pending setting to store, until that fails.
func (r *retention) flush(ctx context.Context, store func(context.Context, string, time.Duration) error) error {
	r.mu.Lock()
	pending := maps.Clone(r.pending)
	r.mu.Unlock()
	for source, keep := range pending {
		if err := store(ctx, source, keep); err != nil {
			return err
		}
		r.mu.Lock()
		if r.pending[source] == keep {
			delete(r.pending, source)
		}
		r.mu.Unlock()
	}
	return nil
}

// storeRetention runs until Close.
func (m *Monitor) storeRetention() {
	// The context outlives Close briefly, so that a short-lived process still stores its settings.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(m.ctx, func() { time.AfterFunc(retentionTimeout, cancel) })()

	var retry <-chan time.Time // nil unless the last try failed
	for open := true; open; {
		select {
		case <-m.retention.changed:
		case <-retry:
		case <-m.ctx.Done():
			open = false
		}
		err := m.retention.flush(ctx, m.options.Logs.Retain)
		if err != nil && retry == nil && m.ctx.Err() == nil {
			m.options.OnError(err)
		}
		retry = nil
		if err != nil {
			retry = time.After(retentionRetry)
		}
	}
}
