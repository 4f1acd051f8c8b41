package monitor

import (
	"time"

	"github.com/sandpit/sandpit/internal/monitor/filter"
	"github.com/sandpit/sandpit/internal/monitor/logs"
)

// isShared reports whether this is one of a fleet's monitors.
func (m *Monitor) isShared() bool { return m.options.Timelines != nil }

// OwnedActivity is what one owner's MicroVMs of one image did in a step.
type OwnedActivity struct {
	Image, Owner string
	Activity
}

// SetActivity replaces the activity with a fleet's record of it.
func (m *Monitor) SetActivity(parts []OwnedActivity) {
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.activity)
	for _, part := range parts {
		m.addActivityLocked(actor{part.Image, part.Owner}, part.Activity)
	}
	m.notifyLocked()
}

// Tally is the means to drive a filter of a fleet's monitor, which evaluates no alarm by itself. Its lines come late, so only
// their reader knows when a period is complete.
type Tally struct {
	Source, Name, Pattern string
	// Since is the time of the earliest line that it can have counted.
	Since time.Time
	// KeepFor is how far back its counts are needed.
	KeepFor time.Duration

	monitor  *Monitor
	imageARN string
	filter   *watchedFilter
}

// Tallies returns the filters of each image that has some.
func (m *Monitor) Tallies() map[string][]Tally {
	m.mu.Lock()
	defer m.mu.Unlock()
	tallies := map[string][]Tally{}
	for imageARN, image := range m.images {
		for _, f := range image.filters {
			tallies[imageARN] = append(tallies[imageARN], Tally{image.logSource, f.Name, f.Pattern, f.since, f.keepFor(), m, imageARN, f})
		}
	}
	return tallies
}

// Continues reports whether the tally has the counts of an earlier one.
func (t Tally) Continues(earlier Tally) bool {
	return t.filter.filterState == earlier.filter.filterState
}

// Restore says when the fleet's filter began, from when its lines will be counted, and how its alarm has changed.
func (t Tally) Restore(began, countedSince time.Time, changes []AlarmChange) {
	t.monitor.mu.Lock()
	defer t.monitor.mu.Unlock()
	t.filter.since = countedSince
	if status := t.filter.status; status != nil {
		status.Since, status.Changes = began, changes
		if len(changes) > 0 {
			last := changes[len(changes)-1]
			status.State, status.Reason, status.Since = last.To, last.Reason, last.Time
		}
	}
	t.monitor.notifyLocked()
}

// Count counts a stored line at its own time, if it matches. Line is its text, which an image's filters share so that it is
// parsed once. Only a line that is new to the Monitor adds to the total.
func (t Tally) Count(entry logs.Entry, line *filter.Line, isNew bool) {
	if !isCounted(entry) || !t.filter.pattern.MatchLine(line) {
		return
	}
	t.monitor.mu.Lock()
	defer t.monitor.mu.Unlock()
	t.filter.counts.Add(entry.Time)
	if isNew {
		t.filter.total++
	}
	t.monitor.notifyLocked()
}

// Evaluate evaluates the filter's alarm, if it has one, as of a multiple of [alarm.Interval].
func (t Tally) Evaluate(at time.Time) {
	var changes []AlarmChange
	t.monitor.mu.Lock()
	if t.filter.Alarm != nil && t.filter.status != nil { // its settings may have changed since
		changes = t.filter.evaluate(t.imageARN, at)
		t.monitor.notifyLocked()
	}
	t.monitor.mu.Unlock()
	for _, change := range changes {
		t.monitor.options.Alarmed(change)
	}
}
