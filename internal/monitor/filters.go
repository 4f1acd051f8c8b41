package monitor

import (
	"maps"
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/monitor/alarm"
	"github.com/sandpit/sandpit/internal/monitor/filter"
	"github.com/sandpit/sandpit/internal/monitor/observability"
)

// KeptChanges is how many of its changes an alarm remembers.
const KeptChanges = 20

// Filter is a metric filter, and what it has counted.
type Filter struct {
	Image   string `json:"imageArn"`
	Name    string `json:"name"`
	Pattern string `json:"pattern"`
	Total   uint64 `json:"total"`
	// CountedSince is the time of the earliest line that it can have counted.
	CountedSince time.Time `json:"countedSince"`
	// Alarm is nil if it has none.
	Alarm *AlarmStatus `json:"alarm,omitempty"`
}

// AlarmStatus is an alarm's rule and state.
type AlarmStatus struct {
	Name string `json:"name"`
	alarm.Rule
	State  alarm.State `json:"state"`
	Reason string      `json:"reason"`
	Since  time.Time   `json:"since"`
	// Changes are the last 20, oldest first.
	Changes []AlarmChange `json:"changes"`
}

// AlarmChange is a change of an alarm's state.
type AlarmChange struct {
	Time   time.Time   `json:"time"`
	Alarm  string      `json:"alarm"`
	Image  string      `json:"imageArn"`
	Filter string      `json:"filter"`
	From   alarm.State `json:"previousState"`
	To     alarm.State `json:"state"`
	Reason string      `json:"reason"`
}

// String names only the new state, so that a search for one state does not find the other.
func (c AlarmChange) String() string { return string(c.To) + "  " + c.Alarm + ": " + c.Reason }

type watchedFilter struct {
	observability.Filter
	pattern *filter.Pattern
	*filterState
}

// filterState holds a filter's counts, which survive a change of settings. The Monitor's lock guards it.
type filterState struct {
	total  uint64
	since  time.Time
	counts alarm.Counts
	status *AlarmStatus
}

// Count matches a line of an image's log against its filters. It runs on the caller's goroutine, so a line that is slow to
// match delays only that guest's output.
func (m *Monitor) Count(imageARN, text string) {
	var filters []*watchedFilter
	m.mu.Lock()
	if image := m.images[imageARN]; image != nil {
		filters = image.filters
	}
	m.mu.Unlock()

	line := &filter.Line{Text: text}
	for _, f := range filters {
		if f.pattern.MatchLine(line) {
			m.mu.Lock()
			f.total++
			f.counts.Add(time.Now())
			m.mu.Unlock()
		}
	}
}

// Filters returns the filters of every image, sorted by image and then in their configured order.
func (m *Monitor) Filters() []Filter {
	m.mu.Lock()
	defer m.mu.Unlock()
	filters := []Filter{}
	for imageARN, f := range m.filtersLocked {
		filters = append(filters, f.describe(imageARN))
	}
	return filters
}

func (m *Monitor) filtersLocked(yield func(imageARN string, f *watchedFilter) bool) {
	for _, imageARN := range slices.Sorted(maps.Keys(m.images)) {
		for _, f := range m.images[imageARN].filters {
			if !yield(imageARN, f) {
				return
			}
		}
	}
}

func (f *watchedFilter) describe(imageARN string) Filter {
	shown := Filter{Image: imageARN, Name: f.Name, Pattern: f.Pattern, Total: f.total, CountedSince: f.since}
	if f.status != nil {
		shown.Alarm = new(*f.status)
		shown.Alarm.Rule, shown.Alarm.Changes = *f.Alarm, append([]AlarmChange{}, f.status.Changes...)
	}
	return shown
}

func (m *Monitor) evaluate(now time.Time) {
	var changes []AlarmChange
	m.mu.Lock()
	for imageARN, f := range m.filtersLocked {
		if f.Alarm != nil && !m.images[imageARN].recounting && !m.isShared() {
			changes = append(changes, f.evaluate(imageARN, now)...)
		}
		f.counts.Forget(now.Add(-f.keepFor()))
	}
	m.notifyLocked() // every series has moved on
	m.mu.Unlock()
	for _, change := range changes {
		m.options.Alarmed(change)
	}
}

// evaluate returns the change, if there is one.
func (f *watchedFilter) evaluate(imageARN string, now time.Time) []AlarmChange {
	status := f.status
	next, reason := f.Alarm.Evaluate(&f.counts, now, status.State)
	if reason != "" {
		status.Reason = reason
	}
	if next == status.State {
		return nil
	}
	change := AlarmChange{Time: now.UTC(), Alarm: status.Name, Image: imageARN, Filter: f.Name, From: status.State, To: next, Reason: reason}
	status.State, status.Since, status.Changes = next, now, appendRecent(status.Changes, change, KeptChanges)
	return []AlarmChange{change}
}

// Watch gives an image its settings, and reports whether its filters or alarms have changed.
// A filter keeps its counts, and its alarm its state, unless its pattern has changed. It does not wait for the log store.
func (m *Monitor) Watch(imageARN, logSource string, settings observability.Settings) (changed bool, err error) {
	patterns, err := settings.Patterns()
	if err != nil {
		return false, err
	}
	var filters []*watchedFilter
	for i, given := range settings.Filters {
		filters = append(filters, &watchedFilter{Filter: given, pattern: patterns[i], filterState: &filterState{since: time.Now()}})
	}
	m.retention.set(logSource, time.Duration(settings.RetentionDays)*24*time.Hour)

	m.mu.Lock()
	defer m.mu.Unlock()
	image := m.imageLocked(imageARN)
	changed = !slices.EqualFunc(image.filters, filters, (*watchedFilter).sameSettings)
	for _, next := range filters {
		for _, old := range image.filters {
			if old.Name == next.Name && old.Pattern == next.Pattern {
				next.filterState = old.filterState
			}
		}
		if next.Alarm == nil {
			next.status = nil
		} else if next.status == nil {
			next.status = &AlarmStatus{Name: alarmName(imageARN, next.Name), State: alarm.InsufficientData, Reason: "not evaluated yet", Since: time.Now()}
		}
	}
	image.logSource, image.filters = logSource, filters
	if logSource != imageARN {
		m.aliases[logSource] = imageARN
	}
	m.notifyLocked()
	return changed, nil
}

func (f *watchedFilter) sameSettings(other *watchedFilter) bool {
	sameAlarm := f.Alarm == other.Alarm || f.Alarm != nil && other.Alarm != nil && *f.Alarm == *other.Alarm
	return f.Name == other.Name && f.Pattern == other.Pattern && sameAlarm
}
