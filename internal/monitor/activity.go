package monitor

import (
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/monitor/alarm"
)

const (
	// Step is the time that one Activity covers.
	Step = alarm.Interval
	// History is how far back Activity goes.
	History = time.Hour
)

// Activity is what all MicroVMs did in the Step that begins at Time.
type Activity struct {
	Time     time.Time `json:"time"`
	Launches int       `json:"launches"`
	// Failures counts the MicroVMs that a failure terminated.
	Failures int     `json:"failures"`
	Launch   Latency `json:"launch"`
	Resume   Latency `json:"resume"`
}

// Latency summarises the times of launches or resumes, including their hooks.
type Latency struct {
	Count      int     `json:"count"`
	MeanMillis float64 `json:"meanMillis"`
	MaxMillis  float64 `json:"maxMillis"`
}

func (l *Latency) add(millis float64) {
	l.Count++
	l.MeanMillis += (millis - l.MeanMillis) / float64(l.Count)
	l.MaxMillis = max(l.MaxMillis, millis)
}

// Activity returns every Step of the History, oldest first. The last is still going on.
func (m *Monitor) Activity() []Activity {
	series := make([]Activity, History/Step)
	first := time.Now().Truncate(Step).Add(Step - History)
	for i := range series {
		series[i].Time = first.Add(time.Duration(i) * Step)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, step := range m.activity {
		if i := int(step.Time.Sub(first) / Step); i >= 0 && i < len(series) {
			series[i] = step
		}
	}
	return series
}

// ActivityOf is Activity for the given MicroVMs only. It covers only what their timelines still hold.
func (m *Monitor) ActivityOf(microVMs []string) []Activity {
	var moments []Moment
	for _, id := range microVMs {
		moments = append(moments, m.Timeline(id).Moments...)
	}
	slices.SortFunc(moments, func(a, b Moment) int { return a.Time.Compare(b.Time) })
	var part Monitor
	for _, moment := range moments {
		part.addActivityLocked(moment)
	}
	return part.Activity()
}

func (m *Monitor) addActivityLocked(moment Moment) {
	start := moment.Time.Truncate(Step)
	if len(m.activity) == 0 || m.activity[len(m.activity)-1].Time.Before(start) {
		m.activity = appendRecent(m.activity, Activity{Time: start}, int(History/Step))
	}
	switch step := &m.activity[len(m.activity)-1]; {
	case moment.Kind == engine.EventLaunched:
		step.Launches++
	case moment.Kind == engine.EventStarted:
		step.Launch.add(moment.Millis)
	case moment.Kind == engine.EventResumed:
		step.Resume.add(moment.Millis)
	case moment.Kind == engine.EventTerminated && moment.Cause == "failure":
		step.Failures++
	}
}
