// Package monitor stands in for CloudWatch. It counts a node's events, evaluates alarms, and serves the dashboard's queries
// and /metrics. Apart from the logs, its data is in memory and bounded.
//
// Its methods return copies, in which any text may come from a guest. Images are named by ARN.
package monitor

import (
	"context"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/monitor/alarm"
	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

// expiryInterval is how often expired lines are deleted.
const expiryInterval = 10 * time.Minute

type Options struct {
	Logs logs.Archive
	// Timelines, unless it is nil, makes this one of a fleet's monitors: see [Tally]. It has the moments of every MicroVM,
	// oldest first, so that the monitor need keep none.
	Timelines func(ctx context.Context, microVM string) ([]Moment, error)
	// Alarmed is called for each change of an alarm's state, in order. It must not block, and may be nil.
	Alarmed func(AlarmChange)
	// OnError is called for errors of background work.
	OnError func(error)
}

// Monitor is safe for concurrent use.
type Monitor struct {
	// Started is when it began to count activity.
	Started time.Time

	options Options
	ctx     context.Context // ends with Close
	stop    context.CancelFunc
	work    sync.WaitGroup

	retention retention

	mu     sync.Mutex
	images map[string]*image
	// aliases has the image of each log source that is not named by its ARN. An entry outlasts its image, as the lines do.
	aliases   map[string]string
	timelines map[string]*Timeline
	// ended lists the terminated MicroVMs, oldest first. Their timelines are dropped in that order.
	ended    []string
	activity map[actor][]Activity
	refusals []Refusal
	// changed is nil while nobody waits.
	changed chan struct{}
}

// image holds one image's filters and totals. It exists even before the image has settings.
type image struct {
	logSource string
	// filters is replaced, never changed, so that lines can be matched without the lock.
	filters []*watchedFilter
	totals  totals
	// recounting pauses the image's alarms until Recount is done.
	recounting bool
}

// New returns a Monitor that evaluates alarms until it is closed.
func New(options Options) *Monitor {
	if options.Alarmed == nil {
		options.Alarmed = func(AlarmChange) {}
	}
	ctx, stop := context.WithCancel(context.Background())
	m := &Monitor{
		Started: time.Now(), options: options, ctx: ctx, stop: stop,
		images: map[string]*image{}, aliases: map[string]string{}, timelines: map[string]*Timeline{}, activity: map[actor][]Activity{},
	}
	if m.isShared() {
		m.Started = m.Started.Add(-History) // see SetActivity
	}
	m.retention = retention{changed: make(chan struct{}, 1), pending: map[string]time.Duration{}}
	m.work.Go(m.storeRetention)
	m.work.Go(func() { every(ctx, alarm.Interval, m.evaluate) })
	m.work.Go(func() { every(ctx, expiryInterval, func(now time.Time) { m.expire(ctx, now) }) })
	return m
}

// Close must be called before the log store is closed. It does not wait long for the store.
func (m *Monitor) Close() {
	m.stop()
	m.work.Wait()
}

// every calls do just after each multiple of the interval on the clock.
func every(ctx context.Context, interval time.Duration, do func(now time.Time)) {
	for bounded.Sleep(ctx, time.Until(time.Now().Truncate(interval).Add(interval))) {
		do(time.Now())
	}
}

func (m *Monitor) expire(ctx context.Context, now time.Time) {
	m.expireActivity(now)
	if err := m.options.Logs.Expire(ctx); err != nil && ctx.Err() == nil {
		m.options.OnError(err)
	}
}

// Changed returns a channel that is closed at the next change of anything, the logs
// included. Take it before reading, and pause between rounds: a busy guest changes
// something 50 times a second. A MicroVM's event comes just before the engine shows its new state.
func (m *Monitor) Changed() <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.changed == nil {
		m.changed = make(chan struct{})
	}
	return m.changed
}

// Notify wakes the receivers of Changed, for a change outside the Monitor.
func (m *Monitor) Notify() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.notifyLocked()
}

func (m *Monitor) notifyLocked() {
	if m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}

func (m *Monitor) imageLocked(imageARN string) *image {
	if m.images[imageARN] == nil {
		m.images[imageARN] = &image{logSource: imageARN, totals: newTotals()}
	}
	return m.images[imageARN]
}

// Forget drops an image's settings, alarms and totals. Its logs stay.
func (m *Monitor) Forget(imageARN string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.images, imageARN)
	m.notifyLocked()
}

// alarmName returns the name that the alarm has on AWS.
func alarmName(imageARN, filter string) string { return arn.ImageName(imageARN) + "-" + filter }

// appendRecent appends item, and keeps only the last limit items.
func appendRecent[T any](list []T, item T, limit int) []T {
	return append(list[max(0, len(list)+1-limit):], item)
}

func millis(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
