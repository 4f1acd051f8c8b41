// Package observer passes the events and output of MicroVMs and builds to the log store, the monitor and the user.
package observer

import (
	"context"
	"time"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/state"
)

// Reporter tells the user what happens. It is called concurrently.
type Reporter interface {
	Event(*engine.MicroVM, engine.Event)
	Output(*engine.MicroVM, runtime.Line)
	BuildOutput(runtime.Line)
	Notice(text string)
	Warning(text string)
}

type Options struct {
	Home     state.Home
	Reporter Reporter
	// Hosted keeps the host's paths out of the logs, which any key can read.
	Hosted bool
	// Alarmed hears of each change of an alarm's state. It must not block, and may be nil.
	Alarmed func(monitor.AlarmChange)
}

// Counter is what an Observer needs of a [*monitor.Monitor].
type Counter interface {
	Record(imageARN, ownerID, microVM string, moment monitor.Moment)
	Refused(at time.Time, imageARN, microVM string, refused rules.Refusal)
	Count(imageARN, text string)
	Dropped(imageARN string, count uint64)
	ImageOf(logSource string) string
}

// Observer is safe for concurrent use.
type Observer struct {
	Options
	// Logs and Monitor are nil if it came from Forwarding.
	Logs    *logs.Store
	Monitor *monitor.Monitor

	counter  Counter
	writer   *logs.Writer
	backlogs backlogs
}

// Forwarding returns an observer for a worker, whose logs and monitor are the fleet's. It needs no Close.
func Forwarding(reporter Reporter, writer *logs.Writer, counter Counter) *Observer {
	return &Observer{Options: Options{Reporter: reporter, Hosted: true}, counter: counter, writer: writer}
}

// Open opens the log store, and starts the monitor.
func Open(ctx context.Context, options Options) (_ *Observer, err error) {
	o, warn := &Observer{Options: options}, options.Reporter.Warning
	if o.Logs, err = logs.OpenOptional(ctx, o.Home, warn); err != nil {
		return nil, err
	}
	o.writer = o.Logs.NewWriter(func(err error) { warn("logs are not being kept: " + err.Error()) })
	o.Monitor = monitor.New(monitor.Options{
		Logs:    o.Logs,
		Alarmed: o.Alarmed,
		OnError: func(err error) { warn("the stored logs could not be read or tidied: " + err.Error()) },
	})
	o.counter, o.writer.Stored = o.Monitor, o.Monitor.Notify
	return o, nil
}

// BeginClose limits how long any guest's output may hold up the node's stop.
func (o *Observer) BeginClose() { o.backlogs.closing.Store(true) }

// Close comes after the last guest has stopped.
func (o *Observer) Close() error {
	o.Monitor.Close()
	o.writer.Close()
	return o.Logs.Close()
}
