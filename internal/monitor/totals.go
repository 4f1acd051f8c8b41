package monitor

import (
	"maps"
	"net/http"
	"slices"
	"strconv"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
)

// latencyBounds are in seconds.
var latencyBounds = [...]float64{.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60}

// totals are one image's, for /metrics. Every key is from a fixed list.
type totals struct {
	launches       uint64
	droppedLines   uint64
	launch, resume histogram

	terminations, hookFailures, responses, refusals map[string]uint64
}

func newTotals() totals {
	return totals{
		terminations: zeros(slices.Collect(maps.Values(causes))...),
		hookFailures: zeros(engine.HookRun, engine.HookSuspend, engine.HookResume, engine.HookTerminate),
		responses:    zeros("200"),
		refusals:     zeros(rules.Connection, rules.Datagram, rules.Lookup, rules.Request),
	}
}

// zeros starts each label at zero, so that Prometheus sees its first count as an increase.
func zeros[Label ~string](labels ...Label) map[string]uint64 {
	counts := map[string]uint64{}
	for _, label := range labels {
		counts[string(label)] = 0
	}
	return counts
}

// addKnown counts a label that is not on the list as "other", since a worker may make one up.
func addKnown(counts map[string]uint64, label string, count uint64) {
	if _, known := counts[label]; !known {
		label = "other"
	}
	counts[label] += count
}

// totalsLocked returns nil for an image that a fleet does not have, for the same reason.
func (m *Monitor) totalsLocked(imageARN string) *totals {
	if m.isShared() && m.images[imageARN] == nil {
		return nil
	}
	return &m.imageLocked(imageARN).totals
}

func (t *totals) add(moment Moment) {
	switch {
	case moment.Kind == engine.EventLaunched:
		t.launches++
	case moment.Kind == engine.EventStarted:
		t.launch.add(moment.Millis / 1000)
	case moment.Kind == engine.EventResumed:
		t.resume.add(moment.Millis / 1000)
	case moment.Kind == engine.EventTerminated:
		addKnown(t.terminations, moment.Cause, 1)
	case moment.Kind == Hook && moment.Error != "":
		addKnown(t.hookFailures, moment.Hook, 1)
	}
}

type histogram struct {
	count  uint64
	sum    float64
	within [len(latencyBounds)]uint64
}

func (h *histogram) add(seconds float64) {
	h.count++
	h.sum += seconds
	for i, bound := range latencyBounds {
		if seconds <= bound {
			h.within[i]++
		}
	}
}

// Answered counts responses of the endpoints of an image's MicroVMs.
func (m *Monitor) Answered(imageARN string, status int, count uint64) {
	label := "other" // a guest may make one up
	if http.StatusText(status) != "" {
		label = strconv.Itoa(status)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if image := m.images[imageARN]; image != nil { // an ended MicroVM's endpoint outlives its image
		image.totals.responses[label] += count
	}
}

// Dropped counts lines of an image's log that the log store could not take.
func (m *Monitor) Dropped(imageARN string, count uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if image := m.images[imageARN]; image != nil {
		image.totals.droppedLines += count
	}
}
