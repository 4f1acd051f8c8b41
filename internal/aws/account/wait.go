package account

import (
	"context"
	"time"

	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	firstInterval  = 100 * time.Millisecond
	cleanupTimeout = 15 * time.Second
)

// Poller paces the polling of something that may end at once or take minutes.
type Poller struct {
	next, longest time.Duration
}

// NewPoller returns a Poller whose interval doubles up to longest.
func NewPoller(longest time.Duration) *Poller { return &Poller{min(firstInterval, longest), longest} }

// Wait waits until the next poll is due. It fails if ctx ends.
func (p *Poller) Wait(ctx context.Context) error {
	if !bounded.Sleep(ctx, p.next) {
		return context.Cause(ctx)
	}
	p.next = min(2*p.next, p.longest)
	return nil
}

// CleanupContext is for a short call that must be made even after Ctrl-C.
func CleanupContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
}
