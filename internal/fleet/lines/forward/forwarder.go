// Package forward sends the log lines and events of a worker, or of a gateway, to the fleet's store in batches.
package forward

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	// batchDelay lets the events of one launch share a batch.
	batchDelay = 50 * time.Millisecond
	// retryInterval spaces out the tries while sending fails.
	retryInterval = time.Second
	sendTimeout   = 15 * time.Second
	// closeTimeout is how long Close waits for the last events, after it has waited for the last lines.
	closeTimeout = 2 * time.Second
)

// Forwarder takes the place of a monitor for an observer. No method but Flush and Close waits for the network. While sending
// fails it keeps what it has room for, and drops and counts the rest. It is safe for concurrent use.
type Forwarder struct {
	send   func(context.Context, Batch) error
	warn   func(string)
	writer *logs.Writer
	// wake signals that the backlog may hold something.
	wake    chan struct{}
	ctx     context.Context // ends with Close
	stop    context.CancelFunc
	work    sync.WaitGroup
	closing sync.Once

	// sending is held while a batch is sent.
	sending sync.Mutex
	outbox  outbox

	mu      sync.Mutex
	backlog backlog
	// flushed is nil while nobody waits. It is closed when all that was recorded before it has been sent.
	flushed chan struct{}
}

// New returns a Forwarder that calls send with one batch at a time. A batch that fails is sent again, unless the error is a
// [fault.Invalid]. Send must return when its context ends, and warn must not block.
func New(send func(context.Context, Batch) error, warn func(string)) *Forwarder {
	ctx, stop := context.WithCancel(context.Background())
	f := &Forwarder{
		send: send, warn: warn, wake: make(chan struct{}, 1), ctx: ctx, stop: stop,
		outbox: outbox{sender: rand.Text()}, backlog: backlog{answers: sums{}, dropped: sums{}},
	}
	f.writer = logs.NewWriter(f.sendLines, func(err error) { warn("logs are not being kept: " + err.Error()) })
	f.work.Go(f.run)
	return f
}

// Lines returns the writer for lines. Close closes it.
func (f *Forwarder) Lines() *logs.Writer { return f.writer }

// Record takes a moment of a MicroVM.
func (f *Forwarder) Record(imageARN, ownerID, microVM string, moment monitor.Moment) {
	item := Moment{imageARN, ownerID, microVM, moment}.Bounded(time.Now())
	f.keep(func(b *backlog) bool { return b.moments.offer(item) })
}

// Refused takes a refused attempt of a MicroVM or, if microVM is empty, of a build.
func (f *Forwarder) Refused(at time.Time, imageARN, microVM string, refused rules.Refusal) {
	item := Refusal{
		Time: at, Image: imageARN, MicroVM: microVM, Attempt: string(refused.Attempt), Name: refused.Name,
		Port: refused.Destination.Port(), Reason: refused.Reason, Rule: refused.Rule, Skipped: refused.Skipped,
	}
	if address := refused.Destination.Addr(); address.IsValid() {
		item.Address = address.String()
	}
	item = item.Bounded(time.Now())
	f.keep(func(b *backlog) bool { return b.refusals.offer(item) })
}

// Answered counts a response of an endpoint.
func (f *Forwarder) Answered(imageARN string, status int) {
	f.keep(func(b *backlog) bool { return b.answers.offer(Count{Image: imageARN, Status: status}.Bounded(), 1) })
}

// Dropped counts lines that the writer had no room for.
func (f *Forwarder) Dropped(imageARN string, count uint64) {
	f.keep(func(b *backlog) bool { return b.dropped.offer(Count{Image: imageARN}.Bounded(), count) })
}

// Count does nothing, since gateways count the stored lines.
func (*Forwarder) Count(_, _ string) {}

// ImageOf returns the source, which in a fleet is always the image's ARN.
func (*Forwarder) ImageOf(logSource string) string { return logSource }

func (f *Forwarder) keep(offer func(*backlog) bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !offer(&f.backlog) {
		f.backlog.lost++
	}
	bounded.Signal(f.wake)
}

// Flush waits until all that has been written and recorded is stored, unless ctx ends first.
func (f *Forwarder) Flush(ctx context.Context) {
	f.writer.Flush(ctx)
	f.flushEvents(ctx)
}

func (f *Forwarder) flushEvents(ctx context.Context) (flushed bool) {
	f.mu.Lock()
	if f.flushed == nil {
		f.flushed = make(chan struct{})
	}
	done := f.flushed
	f.mu.Unlock()
	bounded.Signal(f.wake)
	select {
	case <-done:
		return true
	case <-ctx.Done():
	case <-f.ctx.Done():
	}
	return false
}

// Close sends what is left, and gives up after 7 seconds. It may be repeated.
func (f *Forwarder) Close() {
	f.closing.Do(func() {
		f.writer.Close()
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		if !f.flushEvents(ctx) {
			f.warn("the last events could not be stored before the stop")
		}
		f.stop()
		f.work.Wait()
	})
}

func (f *Forwarder) run() {
	for {
		select {
		case <-f.wake:
		case <-f.ctx.Done():
			return
		}
		f.mu.Lock()
		isAwaited := f.flushed != nil
		f.mu.Unlock()
		if !isAwaited {
			bounded.Sleep(f.ctx, batchDelay)
		}

		f.mu.Lock()
		flushed := f.flushed
		f.flushed = nil
		f.mu.Unlock()
		if !f.sendBacklog() {
			return
		}
		if flushed != nil {
			close(flushed)
		}
		f.reportLost()
	}
}

// sendBacklog sends until a batch has emptied the backlog. It reports false if the Forwarder was closed first.
func (f *Forwarder) sendBacklog() bool {
	for hasWarned := false; ; {
		f.sending.Lock()
		emptied, err := f.sendOneLocked()
		f.sending.Unlock()
		switch {
		case err == nil && emptied:
			return true
		case err == nil:
			continue
		case !hasWarned && f.ctx.Err() == nil:
			hasWarned = true
			f.warn("events are waiting to be stored: " + err.Error())
		}
		if !bounded.Sleep(f.ctx, retryInterval) {
			return false
		}
	}
}

func (f *Forwarder) reportLost() {
	f.mu.Lock()
	lost := f.backlog.lost
	f.backlog.lost = 0
	f.mu.Unlock()
	if lost > 0 {
		f.warn(fmt.Sprintf("%d events were dropped, since too many were waiting to be stored; timelines and metrics lack them", lost))
	}
}
