package engine

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sandpit/sandpit/internal/runtime"
)

const (
	// A guest may print a burst of bytes and of lines at any speed, and earns so many back each second.
	outputBurstBytes, outputBytesPerSecond = 128 << 20, 8 << 10
	outputBurstLines, outputLinesPerSecond = 1_000_000, 250
	// dropNoticeInterval spaces out the notices of dropped lines.
	dropNoticeInterval = time.Minute
	// lastOutputTimeout is how long the output of a build that was given up is still passed on.
	lastOutputTimeout = 2 * time.Second
)

// outputLimit is what one guest may still print.
type outputLimit struct {
	bytes, lines *rate.Limiter

	mu sync.Mutex
	// dropped counts lines. reported is the count in the last notice, which was given at noticed.
	dropped, reported int
	noticed           time.Time
}

// limitOutput drops the lines of a guest that prints without end, and says so.
// Refusals have a limit of their own, so that a guest cannot hide them in a flood.
func limitOutput(print func(runtime.Line)) func(runtime.Line) {
	v := &outputLimit{bytes: rate.NewLimiter(outputBytesPerSecond, outputBurstBytes), lines: rate.NewLimiter(outputLinesPerSecond, outputBurstLines)}
	return func(line runtime.Line) {
		if line.Refusal != nil {
			print(line)
			return
		}
		allowed, notice := v.charge(line.Text)
		if notice != "" {
			print(runtime.Line{Stream: runtime.Sandpit, Text: notice})
		}
		if allowed {
			print(line)
		}
	}
}

// charge also returns a notice, if one is due.
func (l *outputLimit) charge(text string) (allowed bool, notice string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	allowed = l.lines.AllowN(now, 1) && l.bytes.AllowN(now, len(text)+len("\n"))
	if !allowed {
		l.dropped++
	}
	if l.dropped == l.reported || now.Sub(l.noticed) < dropNoticeInterval {
		return allowed, ""
	}
	l.reported, l.noticed = l.dropped, now
	return allowed, fmt.Sprintf("output is being dropped (lines so far: %d): a guest may print %d MiB in %d lines, and then %d KiB in %d lines a second",
		l.dropped, outputBurstBytes>>20, outputBurstLines, outputBytesPerSecond>>10, outputLinesPerSecond)
}

// dropAfterCancel drops lines from soon after ctx ends, since stopping a guest waits for all that it has printed.
func dropAfterCancel(ctx context.Context, print func(runtime.Line)) func(runtime.Line) {
	var deadline atomic.Pointer[time.Time]
	return func(line runtime.Line) {
		if ctx.Err() != nil {
			deadline.CompareAndSwap(nil, new(time.Now().Add(lastOutputTimeout)))
			if time.Now().After(*deadline.Load()) {
				return
			}
		}
		print(line)
	}
}
