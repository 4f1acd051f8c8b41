package account

import (
	"context"
	"time"

	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	firstPause   = 100 * time.Millisecond
	cleanupLimit = 15 * time.Second
)

// Poller spaces out looks at something that may end at once or take minutes.
type Poller struct {
	next, longest time.Duration
}

// NewPoller returns one whose pauses double until they are longest.
func NewPoller(longest time.Duration) *Poller { return &Poller{min(firstPause, longest), longest} }

// Pause waits until the next look is due, or fails with the reason that ctx ended.
func (p *Poller) Pause(ctx context.Context) error {
	if !bounded.Sleep(ctx, p.next) {
		return context.Cause(ctx)
	}
	p.next = min(2*p.next, p.longest)
	return nil
}

// CleanupContext is for a short call that must be made even after Ctrl-C.
func CleanupContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), cleanupLimit)
}
