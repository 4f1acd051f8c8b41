package monitor

import (
	"maps"
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/monitor/alarm"
)

const (
	// Step is the shortest step of a series, and Steps is how many a series has.
	Step, Steps = alarm.Interval, 60
	// History is the longest time that a series can be asked for.
	History = time.Hour
	// maxActors bounds the pairs of an image and an owner that have activity.
	maxActors = 100_000
)

// Activity is what some MicroVMs did in the step that begins at Time.
type Activity struct {
	Time     time.Time `json:"time"`
	Launches int       `json:"launches"`
	// Failures counts the MicroVMs that ended as [engine.Status.Failed] says.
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

func (l *Latency) add(other Latency) {
	if other.Count > 0 {
		l.Count += other.Count
		l.MeanMillis += (other.MeanMillis - l.MeanMillis) * float64(other.Count) / float64(l.Count)
		l.MaxMillis = max(l.MaxMillis, other.MaxMillis)
	}
}

func (a *Activity) add(other Activity) {
	a.Launches += other.Launches
	a.Failures += other.Failures
	a.Launch.add(other.Launch)
	a.Resume.add(other.Resume)
}

// actor is what activity is counted by, so that each caller can be shown its own.
type actor struct{ imageARN, ownerID string }

// StepsOf divides a time into Steps, of which the last is still going on. They lie on the clock, so past ones never change.
func StepsOf(span time.Duration) (first time.Time, step time.Duration) {
	step = max(Step, (span/Steps + Step - 1).Truncate(Step))
	return time.Now().Truncate(step).Add(step - Steps*step), step
}

// Activity returns the Steps of the latest span, oldest first, for the MicroVMs that are wanted.
func (m *Monitor) Activity(span time.Duration, wanted func(imageARN, ownerID string) bool) []Activity {
	first, step := StepsOf(min(span, History))
	series := make([]Activity, Steps)
	for i := range series {
		series[i].Time = first.Add(time.Duration(i) * step)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for who, parts := range m.activity {
		if !wanted(who.imageARN, who.ownerID) {
			continue
		}
		for _, part := range parts {
			if i := int(part.Time.Sub(first) / step); !part.Time.Before(first) && i < Steps {
				series[i].add(part)
			}
		}
	}
	return series
}

// Activity returns what the moment adds to its step, if it adds anything.
func (moment Moment) Activity() (part Activity, ok bool) {
	part.Time = moment.Time.Truncate(Step)
	switch took := (Latency{1, moment.Millis, moment.Millis}); {
	case moment.Kind == engine.EventLaunched:
		part.Launches = 1
	case moment.Kind == engine.EventStarted:
		part.Launch = took
	case moment.Kind == engine.EventResumed:
		part.Resume = took
	case moment.Failed:
		part.Failures = 1
	default:
		return part, false
	}
	return part, true
}

// addActivityLocked takes parts in any order, since some workers report later than others.
func (m *Monitor) addActivityLocked(who actor, part Activity) {
	parts := m.activity[who]
	if parts == nil && len(m.activity) >= maxActors {
		return
	}
	i, found := slices.BinarySearchFunc(parts, part.Time, func(a Activity, t time.Time) int { return a.Time.Compare(t) })
	if !found {
		parts = slices.Insert(parts, i, Activity{Time: part.Time})
	}
	parts[i].add(part)
	m.activity[who] = parts[max(0, len(parts)-int(History/Step)):]
}

func (m *Monitor) expireActivity(now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.activity, func(_ actor, parts []Activity) bool { return now.Sub(parts[len(parts)-1].Time) > History })
}
