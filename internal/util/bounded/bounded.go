// Package bounded lets a caller stop waiting for work that must run to its end, such as a call that changes a guest's state.
package bounded

import (
	"context"
	"sync"
	"time"
)

// ReleaseTimeout is far more than a guest needs to end, unless it is stuck on the disk.
const ReleaseTimeout = 5 * time.Second

// Queue runs one step at a time. The zero value is ready for concurrent use.
type Queue struct {
	once sync.Once
	busy chan struct{}
}

// Do runs step after the earlier ones, and returns early if ctx ends. A step that has begun always finishes before the next
// one starts.
func (q *Queue) Do(ctx context.Context, step func() error) error {
	q.once.Do(func() { q.busy = make(chan struct{}, 1) })
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	select {
	case q.busy <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return Wait(ctx, func() error {
		defer func() { <-q.busy }()
		return step()
	})
}

// Wait runs work, and leaves it running if ctx ends first.
func Wait(ctx context.Context, work func() error) error {
	_, err := WaitFor(ctx, func() (struct{}, error) { return struct{}{}, work() })
	return err
}

// WaitFor is Wait for work that returns a value.
func WaitFor[T any](ctx context.Context, work func() (T, error)) (zero T, _ error) {
	var value T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = work()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return zero, context.Cause(ctx)
	}
}

// Sleep reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// IsClosed reports, without waiting, whether a channel on which nothing is sent has been closed.
func IsClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// UntilClosed returns a context that also ends when the channel is closed.
func UntilClosed(ctx context.Context, c <-chan struct{}) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		select {
		case <-c:
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

// Signal leaves a value in the channel, unless one is there already.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// WaitAtMost leaves work running if it takes longer, as on a disk that hangs.
func WaitAtMost(timeout time.Duration, work func()) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	_ = Wait(ctx, func() error { work(); return nil })
}

// Once is a [sync.Once] for freeing a guest, which a stuck disk can hold up even after it is killed.
type Once struct{ once sync.Once }

// Do waits for the first call's release, for at most ReleaseTimeout.
func (o *Once) Do(release func()) { WaitAtMost(ReleaseTimeout, func() { o.once.Do(release) }) }

// AfterFunc is [context.AfterFunc], except that stop waits for a call of f that has begun. Call stop only once.
func AfterFunc(ctx context.Context, f func()) (stop func()) {
	done := make(chan struct{})
	prevent := context.AfterFunc(ctx, func() {
		defer close(done)
		f()
	})
	return func() {
		if !prevent() {
			<-done
		}
	}
}

// ClosedWithin reports whether c is closed, after waiting up to timeout for that.
func ClosedWithin(c <-chan struct{}, timeout time.Duration) bool {
	select {
	case <-c:
	case <-time.After(timeout):
	}
	return IsClosed(c)
}
