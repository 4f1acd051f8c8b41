package monitor

import (
	"fmt"
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/monitor/alarm"
	"github.com/sandpit/sandpit/internal/monitor/filter"
)

// CloudWatch's limits.
const maxRetentionDays, maxFilters, maxFilterName = 3653, 100, 255

// Settings are a sandbox's observability block.
type Settings wire.Observability

// SettingsOf also returns a warning for each filter that it has to leave out.
func SettingsOf(sandbox *config.Sandbox) (settings Settings, warnings []string) {
	o := sandbox.Observability
	settings.RetentionDays = o.Logs.RetentionDays
	for i, given := range o.Metrics.Filters {
		if given.Pattern.IsIntrinsic() {
			warnings = append(warnings, fmt.Sprintf("sandbox %s does not get the filter %s, whose pattern only CloudFormation knows", sandbox.Name, given.Key))
			continue
		}
		next := wire.Filter{Name: given.Key, Pattern: given.Pattern.Text}
		if o.Alarms != nil {
			next.Alarm = new(o.Alarms.Thresholds[i].Rule())
		}
		settings.Filters = append(settings.Filters, next)
		if err := settings.Check(); err != nil { // configValidationMode has let it through
			settings.Filters = settings.Filters[:len(settings.Filters)-1]
			warnings = append(warnings, fmt.Sprintf("sandbox %s does without a filter: %v", sandbox.Name, err))
		}
	}
	return settings, warnings
}

// Check refuses settings that Watch would.
func (s Settings) Check() error {
	_, err := s.compile()
	return err
}

func (s Settings) compile() (filters []*watchedFilter, err error) {
	if s.RetentionDays < 0 || s.RetentionDays > maxRetentionDays || len(s.Filters) > maxFilters {
		return nil, fmt.Errorf("observability can have a retention of at most %d days, and at most %d filters", maxRetentionDays, maxFilters)
	}
	withRegex := 0
	for _, given := range s.Filters {
		taken := slices.ContainsFunc(filters, func(f *watchedFilter) bool { return f.Name == given.Name })
		if taken || given.Name == "" || len(given.Name) > maxFilterName {
			return nil, fmt.Errorf("the filter %.40q needs a name of its own, of at most %d bytes", given.Name, maxFilterName)
		}
		pattern, err := filter.Parse(given.Pattern)
		if err == nil && given.Alarm != nil {
			err = given.Alarm.Check()
		}
		if err != nil {
			return nil, fmt.Errorf("the filter %q: %w", given.Name, err)
		}
		if pattern.HasRegex() {
			withRegex++
		}
		filters = append(filters, &watchedFilter{Filter: given, pattern: pattern, tally: &tally{}})
	}
	if withRegex > filter.MaxWithRegex {
		return nil, fmt.Errorf("only %d filters can have a regular expression", filter.MaxWithRegex)
	}
	return filters, nil
}

// Watch gives an image its settings, and reports whether its filters or alarms have changed.
// A filter keeps its counts, and its alarm its state, unless its pattern has changed. It does not wait for the log store.
func (m *Monitor) Watch(imageARN, logSource string, settings Settings) (changed bool, err error) {
	filters, err := settings.compile()
	if err != nil {
		return false, err
	}
	m.retention.set(logSource, time.Duration(settings.RetentionDays)*24*time.Hour)

	m.mu.Lock()
	defer m.mu.Unlock()
	image := m.imageLocked(imageARN)
	changed = !slices.EqualFunc(image.filters, filters, (*watchedFilter).isLike)
	for _, next := range filters {
		for _, old := range image.filters {
			if old.Name == next.Name && old.Pattern == next.Pattern {
				next.tally = old.tally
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

func (f *watchedFilter) isLike(other *watchedFilter) bool {
	sameAlarm := f.Alarm == other.Alarm || f.Alarm != nil && other.Alarm != nil && *f.Alarm == *other.Alarm
	return f.Name == other.Name && f.Pattern == other.Pattern && sameAlarm
}
