// Package observability holds a sandbox's observability settings, as a server stores them.
package observability

import (
	"fmt"
	"slices"

	"github.com/sandpit/sandpit/internal/monitor/alarm"
	"github.com/sandpit/sandpit/internal/monitor/filter"
)

// CloudWatch's limits.
const maxRetentionDays, maxFilters, maxFilterName = 3653, 100, 255

// Settings are one image's. Their JSON is a stored format.
type Settings struct {
	// RetentionDays is zero to keep logs for as long as there is room.
	RetentionDays int      `json:"retentionDays,omitzero"`
	Filters       []Filter `json:"filters,omitempty"`
}

// Filter is one metric filter, and its alarm if it has one.
type Filter struct {
	Name    string      `json:"name"`
	Pattern string      `json:"pattern"`
	Alarm   *alarm.Rule `json:"alarm,omitempty"`
}

// Check refuses settings that CloudWatch would refuse.
func (s Settings) Check() error {
	_, err := s.Patterns()
	return err
}

// Patterns checks the settings, and returns each filter's pattern.
func (s Settings) Patterns() (patterns []*filter.Pattern, err error) {
	if s.RetentionDays < 0 || s.RetentionDays > maxRetentionDays || len(s.Filters) > maxFilters {
		return nil, fmt.Errorf("observability can have a retention of at most %d days, and at most %d filters", maxRetentionDays, maxFilters)
	}
	withRegex := 0
	for i, given := range s.Filters {
		taken := slices.ContainsFunc(s.Filters[:i], func(f Filter) bool { return f.Name == given.Name })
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
		patterns = append(patterns, pattern)
	}
	if withRegex > filter.MaxWithRegex {
		return nil, fmt.Errorf("only %d filters can have a regular expression", filter.MaxWithRegex)
	}
	return patterns, nil
}
