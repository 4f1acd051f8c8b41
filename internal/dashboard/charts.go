package dashboard

import (
	"net/http"
	"strconv"
	"time"

	"github.com/sandpit/sandpit/internal/monitor"
)

type charts struct {
	// Since is when the server started, before which Activity knows nothing.
	Since    time.Time              `json:"since"`
	Activity []monitor.Activity     `json:"activity"`
	Filters  []monitor.FilterSeries `json:"filters"`
}

// spanOf returns the time that a chart is to cover, which is by default the longest.
func spanOf(r *http.Request) time.Duration {
	seconds, err := strconv.ParseUint(r.URL.Query().Get("seconds"), 10, 16)
	if err != nil {
		return monitor.History
	}
	return min(time.Duration(seconds)*time.Second, monitor.History)
}

func (d *Dashboard) charts(v viewer, r *http.Request) (any, error) {
	image := r.URL.Query().Get("image")
	chosen := func(imageARN string) bool { return image == "" || image == imageARN }
	return charts{
		Since: d.options.Monitor.Started,
		Activity: d.options.Monitor.Activity(spanOf(r), func(imageARN, ownerID string) bool {
			return chosen(imageARN) && (v.SeesAllOf(imageARN) || v.Confined && ownerID == v.ID)
		}),
		Filters: d.options.Monitor.FilterSeries(spanOf(r), func(imageARN string) bool { return chosen(imageARN) && v.SeesAllOf(imageARN) }),
	}, nil
}
