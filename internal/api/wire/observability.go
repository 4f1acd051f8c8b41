package wire

import "github.com/sandpit/sandpit/internal/monitor/alarm"

// Observability is a sandbox's block of that name.
type Observability struct {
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
