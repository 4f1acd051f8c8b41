package monitor

import (
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/monitor/alarm"
	"github.com/sandpit/sandpit/internal/monitor/observability"
)

// Watch gives an image its settings, and reports whether its filters or alarms have changed.
// A filter keeps its counts, and its alarm its state, unless its pattern has changed. It does not wait for the log store.
func (m *Monitor) Watch(imageARN, logSource string, settings observability.Settings) (changed bool, err error) {
	patterns, err := settings.Patterns()
	if err != nil {
		return false, err
	}
	var filters []*watchedFilter
	for i, given := range settings.Filters {
		filters = append(filters, &watchedFilter{Filter: given, pattern: patterns[i], filterState: &filterState{}})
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
	m.notifyLocked()
	return changed, nil
}

func (f *watchedFilter) sameSettings(other *watchedFilter) bool {
	sameAlarm := f.Alarm == other.Alarm || f.Alarm != nil && other.Alarm != nil && *f.Alarm == *other.Alarm
	return f.Name == other.Name && f.Pattern == other.Pattern && sameAlarm
}
