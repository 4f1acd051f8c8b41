package dashboard

import (
	"net/http"
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/monitor"
)

// holdFor is how long a question waits for a change. Ages, memory and versions change with no signal.
const holdFor = time.Second

// summary is all that the viewer may see, other than logs, charts and timelines.
type summary struct {
	Now       time.Time         `json:"now"`
	Viewer    viewerSummary     `json:"viewer"`
	Totals    totals            `json:"totals"`
	Sandboxes []sandbox         `json:"sandboxes"`
	MicroVMs  []microVM         `json:"microVMs"`
	Alarms    []alarm           `json:"alarms"`
	Refusals  []monitor.Refusal `json:"refusals"`
}

type viewerSummary struct {
	Dev     bool   `json:"dev"`
	Key     string `json:"key"`
	Limited bool   `json:"limited"`
}

type alarm struct {
	*monitor.AlarmStatus
	ImageARN string `json:"imageArn"`
	Filter   string `json:"filter"`
	Pattern  string `json:"pattern"`
}

func (d *Dashboard) state(v viewer, r *http.Request) (any, error) {
	watching := d.options.Monitor
	if r.URL.Query().Has("wait") {
		select {
		case <-watching.Changed():
		case <-time.After(holdFor):
		case <-r.Context().Done():
		}
		if _, err := d.authenticate(r); err != nil { // the key may have been revoked meanwhile
			return nil, err
		}
	}

	s := summary{Now: time.Now(), Viewer: viewerSummary{d.options.Control.SandboxOf != nil, v.Name, v.Limited()}, Alarms: []alarm{}}
	s.Sandboxes = d.sandboxes(v)
	s.MicroVMs, s.Totals = d.microVMs(v)
	for _, filter := range watching.Filters() {
		if filter.Alarm != nil && v.SeesAllOf(filter.Image) {
			s.Alarms = append(s.Alarms, alarm{filter.Alarm, filter.Image, filter.Name, filter.Pattern})
		}
	}
	s.Refusals = slices.DeleteFunc(watching.Refusals(), func(refusal monitor.Refusal) bool {
		return !v.SeesAllOf(refusal.Image) && !d.options.Control.Sees(v.everywhere(), refusal.MicroVM)
	})
	return s, nil
}
