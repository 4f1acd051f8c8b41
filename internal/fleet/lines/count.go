package lines

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/monitor/alarm"
	"github.com/sandpit/sandpit/internal/monitor/filter"
	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	// lateness is how long an evaluation waits for the last lines of its period.
	lateness = 2 * time.Second
	// maxCatchUp bounds the missed evaluations that are made after an outage.
	maxCatchUp = 10 * time.Minute
	// retryInterval spaces out the tries of a counter that fails.
	retryInterval = time.Second
)

// counter counts the lines of one image, and evaluates its alarms. Each works by itself, so that a slow pattern or a long replay
// delays no other image.
//
// Every gateway evaluates the same instants, and does so once it has counted the lines before them. So all see the same changes.
type counter struct {
	imageARN string
	// grown belongs to the follower. It says that lines have come since the last round began.
	grown bool
	// busy says that a round is running, to which the rest belongs.
	busy atomic.Bool

	filters []*counted
	// behind says that there may be lines to count.
	behind bool
}

// counted is a filter, and how far it has got.
type counted struct {
	monitor.Tally
	began, countedSince time.Time
	// after is the id up to which lines are counted, and next is the next instant to evaluate.
	after int64
	next  time.Time
}

// round is what a counter is to do.
type round struct {
	head
	tallies []monitor.Tally
	// due is the latest instant that may be evaluated, or zero.
	due time.Time
	// first is as in the follower.
	first int64
}

// startCounters starts a round of each counter that has work, and is not busy.
func (f *follower) startCounters(ctx context.Context, h head) {
	tallies, grown := f.monitor.Tallies(), map[string]bool{}
	for _, source := range h.grown {
		grown[string(source)] = true
	}
	for imageARN, each := range tallies {
		if f.counters[imageARN] == nil {
			f.counters[imageARN] = &counter{imageARN: imageARN}
		}
		if grown[each[0].Source] {
			f.counters[imageARN].grown = true
		}
	}
	for imageARN, c := range f.counters {
		if c.busy.Load() {
			continue
		}
		r := round{head: h, tallies: tallies[imageARN], first: f.first}
		if !h.now.Before(f.settled) {
			r.due = h.now.Add(-lateness)
		}
		c.behind, c.grown = c.behind || c.grown, false
		if len(r.tallies)+len(c.filters) == 0 {
			delete(f.counters, imageARN)
		} else if c.hasWork(r) {
			c.busy.Store(true)
			f.work.Go(func() {
				defer c.busy.Store(false)
				if err := f.runRound(ctx, c, r); err != nil {
					f.store.warn(fmt.Errorf("the filters and alarms of %s are waiting: %w", imageARN, err))
					bounded.Sleep(ctx, retryInterval)
				}
			})
		}
	}
}

func (c *counter) hasWork(r round) bool {
	return c.behind || !slices.EqualFunc(c.filters, r.tallies, func(f *counted, t monitor.Tally) bool {
		return t.Continues(f.Tally) && f.next.After(r.due)
	})
}

func (f *follower) runRound(ctx context.Context, c *counter, r round) error {
	if err := f.updateFilters(ctx, c, r); err != nil {
		return err
	}
	for c.behind && len(c.filters) > 0 {
		if err := f.countPage(ctx, c, r); err != nil {
			return err
		}
	}
	for _, each := range c.filters {
		each.next = latest(each.next, r.due.Add(-maxCatchUp).Truncate(alarm.Interval))
		for ; !each.next.After(r.due); each.next = each.next.Add(alarm.Interval) {
			each.Evaluate(each.next)
		}
	}
	return nil
}

// updateFilters makes the counter's filters those of the round. If it fails, it can be repeated.
func (f *follower) updateFilters(ctx context.Context, c *counter, r round) error {
	var filters []*counted
	for _, tally := range r.tallies {
		if i := slices.IndexFunc(c.filters, func(old *counted) bool { return tally.Continues(old.Tally) }); i >= 0 {
			c.filters[i].Tally = tally
			filters = append(filters, c.filters[i])
			continue
		}
		joined, err := f.join(ctx, c.imageARN, tally, r.now)
		if err != nil {
			return err
		}
		filters, c.filters, c.behind = append(filters, joined), append(c.filters, joined), true
	}
	for _, old := range c.filters {
		if !slices.ContainsFunc(r.tallies, func(t monitor.Tally) bool { return t.Name == old.Name }) {
			if err := f.read(ctx, func() error { return f.store.forgetFilter(ctx, c.imageARN, old.Name, old.began) }); err != nil {
				return err
			}
		}
	}
	c.filters = filters
	return nil
}

// join starts a filter where the other gateways have it.
func (f *follower) join(ctx context.Context, imageARN string, tally monitor.Tally, now time.Time) (*counted, error) {
	joined := &counted{Tally: tally}
	var changes []monitor.AlarmChange
	err := f.read(ctx, func() (err error) {
		joined.began, changes, err = f.store.joinFilter(ctx, imageARN, tally)
		return err
	})
	if err != nil {
		return nil, err
	}
	joined.countedSince = latest(joined.began, now.Add(-tally.KeepFor-lateness-alarm.Interval))
	joined.after = joined.countedSince.UnixMicro() - 1 // no line's id is below its time
	joined.next = latest(joined.began.Add(alarm.Interval), now.Add(-lateness))
	if len(changes) > 0 {
		joined.next = latest(joined.next, changes[len(changes)-1].Time)
	}
	joined.next = joined.next.Truncate(alarm.Interval)
	tally.Restore(joined.began, joined.countedSince, changes)
	return joined, nil
}

// countPage counts the next page of the lines that some filter has not seen.
func (f *follower) countPage(ctx context.Context, c *counter, r round) error {
	span := logs.Range{Sources: []string{c.filters[0].Source}, After: math.MaxInt64, Before: r.newest + 1}
	for _, each := range c.filters {
		span.After = min(span.After, each.after)
	}
	var entries []logs.Entry
	var more bool
	err := f.read(ctx, func() (err error) {
		entries, more, err = f.store.Page(ctx, span)
		return err
	})
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		line := &filter.Line{Text: entry.Text}
		for _, each := range c.filters {
			if entry.ID > each.after && !entry.Time.Before(each.countedSince) {
				each.Count(entry, line, entry.ID > r.first)
			}
			each.after = max(each.after, entry.ID)
		}
	}
	c.behind = more
	return nil
}

// read calls the database when it is a counter's turn.
func (f *follower) read(ctx context.Context, call func() error) error {
	if err := f.reads.Acquire(ctx, 1); err != nil {
		return err
	}
	defer f.reads.Release(1)
	return call()
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
