package dashboard

import (
	"net/http"
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/util/termtext"
)

// holdFor is how long a question waits for a change. Ages, memory and versions change with no signal.
const holdFor = time.Second

// summary is what every view needs. It does not grow with the number of MicroVMs.
type summary struct {
	Now    time.Time     `json:"now"`
	Viewer viewerSummary `json:"viewer"`
	Server serverSummary `json:"server"`
	// Problem says why `dev` cannot use its serverless.yml as it is now.
	Problem   string    `json:"problem,omitempty"`
	Totals    totals    `json:"totals"`
	Sandboxes []sandbox `json:"sandboxes"`
	// MicroVMs are the first page of all.
	MicroVMs []microVM         `json:"microVMs"`
	Alarms   []alarm           `json:"alarms"`
	Refusals []monitor.Refusal `json:"refusals"`
}

type viewerSummary struct {
	Dev      bool   `json:"dev"`
	Key      string `json:"key"`
	Limited  bool   `json:"limited"`
	Confined bool   `json:"confined"`
}

type serverSummary struct {
	MaxLifetimeMillis int64 `json:"maxLifetimeMillis"`
	// Snapshots is false for a runtime that can neither fork nor save.
	Snapshots bool `json:"snapshots"`
}

type alarm struct {
	*monitor.AlarmStatus
	ImageARN     string    `json:"imageArn"`
	Filter       string    `json:"filter"`
	Pattern      string    `json:"pattern"`
	CountedSince time.Time `json:"countedSince"`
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

	all, err := d.visible(v)
	if err != nil {
		return nil, err
	}
	project := d.project()
	live, ended := matching(all, search{})
	s := summary{
		Now: time.Now(), Viewer: viewerSummary{d.options.Project != nil, v.Name, v.Limited(), v.Confined},
		Server:  serverSummary{d.options.Control.MaxLifetime.Milliseconds(), d.options.Control.Backend.HasSnapshots()},
		Problem: termtext.Clean(clip(project.Problem, longReason)), Totals: d.totalsOf(all), Sandboxes: d.sandboxes(v, project),
		MicroVMs: d.describeAll(append(live, ended...)[:min(len(all), pageMicroVMs)]), Alarms: []alarm{},
	}
	for _, filter := range watching.Filters() {
		if filter.Alarm != nil && v.SeesAllOf(filter.Image) {
			s.Alarms = append(s.Alarms, alarm{filter.Alarm, filter.Image, filter.Name, filter.Pattern, filter.CountedSince})
		}
	}
	s.Refusals = slices.DeleteFunc(watching.Refusals(), func(refusal monitor.Refusal) bool {
		return !v.SeesAllOf(refusal.Image) && !d.options.Control.Sees(v.everywhere(), refusal.MicroVM)
	})
	return s, nil
}
