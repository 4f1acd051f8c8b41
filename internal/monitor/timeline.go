package monitor

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
)

const (
	keptMoments = 100
	// keptEnded is how many terminated MicroVMs keep their timeline.
	keptEnded    = 1000
	maxTextBytes = 1000
)

// Hook is the kind of a Moment that is no event. A hook comes before the event that it is part of.
const Hook engine.EventKind = "hook"

var causes = map[engine.Cause]string{
	engine.ByRequest: "request", engine.ByIdleness: "idleness", engine.ByTraffic: "traffic", engine.ByLifetime: "lifetime",
	engine.ByExit: "exit", engine.ByFailure: "failure", engine.ByShutdown: "shutdown",
}

// Moment is one thing that happened to a MicroVM.
type Moment struct {
	// Time is when it was over.
	Time time.Time        `json:"time"`
	Kind engine.EventKind `json:"kind"`
	// Cause is set for a suspend, a resume and a termination: request, idleness, traffic, lifetime, exit, failure or shutdown.
	Cause string `json:"cause,omitempty"`
	// Failed marks a termination by a failure, or by an exit with a code other than 0.
	Failed bool `json:"failed,omitempty"`
	// Hook is set for a Hook, such as "run".
	Hook string `json:"hook,omitempty"`
	// Millis is how long a hook, a start, a suspend or a resume took.
	Millis float64 `json:"millis,omitempty"`
	// Error is empty for a success.
	Error  string `json:"error,omitempty"`
	Advice string `json:"advice,omitempty"`
}

// Timeline is a MicroVM's last 100 moments, oldest first.
type Timeline struct {
	Moments []Moment `json:"moments"`
	// Dropped counts the earlier ones.
	Dropped int `json:"dropped"`
}

// Timeline is empty for a MicroVM that is unknown, ended long ago, or has done nothing since a restart.
func (m *Monitor) Timeline(ctx context.Context, microVM string) Timeline {
	if m.options.Timelines != nil {
		moments, _ := m.options.Timelines(ctx, microVM) // the page can do without them
		dropped := max(len(moments)-keptMoments, 0)
		return Timeline{append([]Moment{}, moments[dropped:]...), dropped}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	timeline := m.timelines[microVM]
	if timeline == nil {
		return Timeline{Moments: []Moment{}}
	}
	return Timeline{slices.Clone(timeline.Moments), timeline.Dropped}
}

func EventMoment(event engine.Event) Moment {
	moment := Moment{Time: time.Now(), Kind: event.Kind, Failed: event.Failed, Millis: millis(event.Took), Advice: truncate(event.Advice)}
	if moment.Kind == engine.EventSuspended || moment.Kind == engine.EventResumed || moment.Kind == engine.EventTerminated {
		moment.Cause = causes[event.Cause]
	}
	if event.Err != nil {
		moment.Error = truncate(event.Err.Error())
	}
	return moment
}

func HookMoment(call engine.HookCall) Moment {
	moment := Moment{Time: time.Now(), Kind: Hook, Hook: string(call.Hook), Millis: millis(call.Took)}
	if call.Failure != nil {
		moment.Error = truncate(call.Failure.Error())
	}
	return moment
}

// Record counts a moment of a MicroVM, which may be on another machine.
func (m *Monitor) Record(imageARN, ownerID, microVM string, moment Moment) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.isShared() {
		m.addToTimelineLocked(microVM, moment)
	}
	if totals := m.totalsLocked(imageARN); totals != nil {
		totals.add(moment)
	}
	if part, ok := moment.Activity(); ok {
		m.addActivityLocked(actor{imageARN, ownerID}, part)
	}
	m.notifyLocked()
}

func (m *Monitor) addToTimelineLocked(microVM string, moment Moment) {
	timeline := m.timelines[microVM]
	if timeline == nil {
		timeline = &Timeline{}
		m.timelines[microVM] = timeline
	}
	if len(timeline.Moments) == keptMoments {
		timeline.Dropped++
	}
	timeline.Moments = appendRecent(timeline.Moments, moment, keptMoments)
	if moment.Kind == engine.EventTerminated {
		if len(m.ended) == keptEnded {
			delete(m.timelines, m.ended[0])
		}
		m.ended = appendRecent(m.ended, microVM, keptEnded)
	}
}

// truncate truncates text. It copies, so that the rest can be garbage collected.
func truncate(text string) string { return strings.Clone(text[:min(len(text), maxTextBytes)]) }
