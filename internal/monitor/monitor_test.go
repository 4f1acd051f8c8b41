package monitor

import (
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/monitor/alarm"
	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/monitor/observability"
	"github.com/sandpit/sandpit/internal/testkit"
)

const app = "arn:aws:lambda:us-east-1:000000000000:microvm-image:app"

// rig is a Monitor on a controlled clock, which starts on a whole minute.
type rig struct {
	*Monitor
	t     *testing.T
	store *logs.Store

	heardMu sync.Mutex
	heard   []string
}

func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		store, err := logs.Open(t.Context(), filepath.Join(t.TempDir(), "logs.db"))
		testkit.Check(t, err)
		defer store.Close()
		r := &rig{t: t, store: store}
		r.start()
		defer func() { r.Close() }()
		test(r)
	})
}

func (r *rig) start() {
	r.Monitor = New(Options{Logs: r.store, OnError: func(err error) { r.t.Error(err) }, Alarmed: func(change AlarmChange) {
		r.heardMu.Lock()
		defer r.heardMu.Unlock()
		r.heard = append(r.heard, change.Time.Format("04:05 ")+string(change.To))
	}})
}

func (r *rig) watch(pattern string, threshold float64, period int) (changed bool) {
	changed, err := r.Watch(app, "source", observability.Settings{RetentionDays: 1, Filters: []observability.Filter{{Name: "errors", Pattern: pattern, Alarm: &alarm.Rule{
		Threshold: threshold, PeriodSeconds: period, EvaluationPeriods: 1, DatapointsToAlarm: 1,
		ComparisonOperator: "GreaterThanThreshold", TreatMissingData: "notBreaching",
	}}}})
	testkit.Check(r.t, err)
	return changed
}

func (r *rig) print(texts ...string) {
	writer := r.store.NewWriter(func(err error) { r.t.Error(err) })
	defer writer.Close()
	for _, text := range texts {
		r.Count(app, text)
		writer.Write(logs.Line{Source: "source", Time: time.Now(), MicroVM: "vm", Stream: "stdout", Text: text})
	}
}

// expect lets time pass, and checks the changes of state in it.
func (r *rig) expect(wait time.Duration, want ...string) {
	r.t.Helper()
	time.Sleep(wait)
	synctest.Wait()
	r.heardMu.Lock()
	defer r.heardMu.Unlock()
	if !slices.Equal(r.heard, want) {
		r.t.Errorf("the changes were %q, want %q", r.heard, want)
	}
	r.heard = nil
}

func (r *rig) series(span time.Duration) FilterSeries {
	return r.FilterSeries(span, func(string) bool { return true })[0]
}

func anyone(string, string) bool { return true }

func TestAnAlarmFiresAndRecovers(t *testing.T) {
	withRig(t, func(r *rig) {
		r.watch("ERROR", 2, 10)
		r.print("ERROR", "ERROR", "calm")
		r.expect(15*time.Second, "00:10 OK")
		r.print("ERROR", "ERROR", "ERROR")
		r.expect(time.Minute, "00:20 ALARM", "00:50 OK") // the datapoint stays in range for three periods

		shown := r.series(10 * time.Minute)
		if got := shown.Series[Steps-8:][:3]; shown.Total != 5 || got[0].Count != 2 || got[1].Count != 3 || got[2].Count != 0 || got[1].Time.Second() != 10 {
			r.t.Errorf("the total is %d, and the series has %v", shown.Total, got)
		}
		if status := shown.Alarm; status.Name != "app-errors" || status.Threshold != 2 || len(status.Changes) != 3 || status.Changes[2].From != alarm.Alarm {
			r.t.Errorf("the alarm is %+v", status)
		}
	})
}

func TestTheBarThatRaisedAnAlarmStaysOverItsThreshold(t *testing.T) {
	withRig(t, func(r *rig) {
		r.watch("ERROR", 2, 60)
		r.expect(45*time.Second, "00:10 OK")
		r.print("ERROR", "ERROR")
		r.expect(26 * time.Second) // into the clock's next minute
		r.print("ERROR", "ERROR")
		r.expect(9*time.Second, "01:20 ALARM")

		for _, span := range []time.Duration{10 * time.Minute, History} {
			settled := map[time.Time]Point{}
			for range 20 {
				time.Sleep(Step)
				var highest, total int64
				for i, point := range r.series(span).Series {
					if before, seen := settled[point.Time]; seen && before != point {
						r.t.Errorf("over %s, %+v became %+v", span, before, point)
					}
					if i < Steps-1 {
						settled[point.Time] = point
					}
					highest, total = max(highest, point.Datapoint), total+point.Count
				}
				if highest != 4 || total != 4 {
					r.t.Fatalf("over %s, the highest bar is %d, and the total %d", span, highest, total)
				}
			}
		}
	})
}

func TestANewThresholdAppliesToEarlierCountsButANewPatternDoesNot(t *testing.T) {
	withRig(t, func(r *rig) {
		r.watch("ERROR", 5, 300)
		r.print("ERROR", "ERROR")
		r.expect(10*time.Second, "00:10 OK")
		if r.watch("ERROR", 5, 300) || !r.watch("ERROR", 1, 300) {
			r.t.Error("Watch is wrong about what has changed")
		}
		r.expect(10*time.Second, "00:20 ALARM")
		r.watch("ERR", 1, 300)
		r.expect(10*time.Second, "00:30 OK")
		r.Forget(app)
		r.print("ERROR", "ERROR")
		r.expect(time.Minute)
	})
}

func TestARestartDoesNotEndAnAlarm(t *testing.T) {
	withRig(t, func(r *rig) {
		r.watch("ERROR", 1, 300)
		r.print("ERROR", "ERROR")
		r.expect(time.Minute, "00:10 ALARM")
		r.Close()
		r.start()
		r.watch("ERROR", 1, 300)
		testkit.Check(r.t, r.Recount(r.t.Context()))
		r.expect(time.Hour, "01:10 ALARM", "15:10 OK")
	})
}

func TestLogsAreSearchedPagedAndFollowed(t *testing.T) {
	withRig(t, func(r *rig) {
		ask := func(query LogQuery, more bool, want ...string) LogPage {
			r.t.Helper()
			page, err := r.Logs(r.t.Context(), query)
			testkit.Check(r.t, err)
			var got []string
			for _, line := range page.Lines {
				got = append(got, line.Message)
			}
			if !slices.Equal(got, want) || page.More != more {
				r.t.Errorf("%+v gave %q, and more is %v", query, got, page.More)
			}
			return page
		}
		r.watch("", 0, 10)
		empty := ask(LogQuery{}, false)
		r.print(slices.Concat([]string{"One", "two", "none"}, slices.Repeat([]string{"-"}, 2500), []string{"ONE more"})...)

		first := ask(LogQuery{After: empty.After, Limit: 1}, true, "One")
		ask(LogQuery{After: first.After, Search: "one"}, false, "none", "ONE more")
		last := ask(LogQuery{Image: app, Search: "oNe", Limit: 2}, true, "none", "ONE more")
		ask(LogQuery{Search: "oNe", Before: last.Before}, false, "One")
		ask(LogQuery{Pattern: "?two ?One", MicroVM: "vm", Since: time.Now().Add(-time.Hour)}, false, "One", "two")
		ask(LogQuery{Image: app + "2"}, false)
		r.print("later")
		ask(LogQuery{After: last.After}, false, "later")
		if _, err := r.Logs(r.t.Context(), LogQuery{Pattern: "{"}); err == nil {
			r.t.Error("a bad pattern was accepted")
		}
		time.Sleep(25 * time.Hour)
		if newest, err := r.store.Newest(r.t.Context()); newest != 0 {
			r.t.Errorf("line %d outlasted its retention (%v)", newest, err)
		}
	})
}

func TestLinesAreChosenByTimeAndKindAndOutlastTheirSandbox(t *testing.T) {
	withRig(t, func(r *rig) {
		r.watch("", 0, 10)
		start := time.Now()
		writer := r.store.NewWriter(func(err error) { r.t.Error(err) })
		for i, stream := range []string{"stdout", "sandpit", "stdout", "stderr"} {
			writer.Write(logs.Line{Source: "source", Time: start.Add(time.Duration(i) * time.Second), MicroVM: fmt.Sprint("vm", i/2), Stream: stream, Text: fmt.Sprint(i)})
		}
		writer.Close()
		r.Forget(app)
		r.event(microVM("vm0"), engine.Event{Kind: engine.EventResumed}) // which makes its image known again, with no settings

		for want, query := range map[string]LogQuery{
			"0123": {Image: app},
			"023":  {Counted: true},
			"12":   {Since: start.Add(time.Second), Until: start.Add(3 * time.Second)},
			"":     {Until: start},
			"23":   {Visible: func(microVM string) bool { return microVM == "vm1" }},
			"01":   {Image: "gone", Source: "source", MicroVM: "vm0"},
		} {
			var paged, each string
			for _, line := range testkit.Must(r.Logs(r.t.Context(), query))(r.t).Lines {
				paged += line.Message
			}
			testkit.Check(r.t, r.EachLine(r.t.Context(), query, func(line LogLine) error { each += line.Message; return nil }))
			if paged != want || each != want {
				r.t.Errorf("%+v gave %q in a page and %q in all, want %q", query, paged, each, want)
			}
		}
		if got := testkit.Must(r.Logged(r.t.Context(), "vm1"))(r.t); len(got) != 1 || got["vm1"] != app {
			r.t.Errorf("the MicroVMs with lines are %v", got)
		}
	})
}

func microVM(id string) *engine.MicroVM {
	return &engine.MicroVM{ID: id, Version: &engine.Version{Image: engine.Image{ARN: app}}}
}

func (r *rig) event(vm *engine.MicroVM, event engine.Event) {
	r.Record(vm.Version.ARN, vm.Owner.ID, vm.ID, EventMoment(event))
}

func (r *rig) hook(vm *engine.MicroVM, call engine.HookCall) {
	r.Record(vm.Version.ARN, vm.Owner.ID, vm.ID, HookMoment(call))
}

func TestTimelinesAndActivity(t *testing.T) {
	withRig(t, func(r *rig) {
		vm, changed := microVM("vm"), r.Changed()
		r.event(vm, engine.Event{Kind: engine.EventLaunched})
		<-changed
		r.hook(vm, engine.HookCall{Hook: engine.HookRun, Took: time.Millisecond})
		r.event(vm, engine.Event{Kind: engine.EventStarted, Took: 20 * time.Millisecond})
		time.Sleep(Step)
		for i := range keptMoments - 2 {
			r.event(vm, engine.Event{Kind: engine.EventResumed, Cause: engine.ByTraffic, Took: time.Duration(1+2*(i%2)) * time.Second})
		}
		timeline := r.Timeline(r.t.Context(), "vm")
		if got := timeline.Moments; timeline.Dropped != 1 || got[0].Hook != "run" || got[1].Millis != 20 || got[1].Cause != "" || got[2].Cause != "traffic" {
			r.t.Errorf("%d were dropped, before %+v", timeline.Dropped, got[:3])
		}
		steps := r.Activity(Steps*Step, anyone)[Steps-2:]
		if resume := steps[1].Resume; steps[0].Launches != 1 || steps[0].Launch != (Latency{1, 20, 20}) || resume.MaxMillis != 3000 || int(resume.MeanMillis+.5) != 2000 {
			r.t.Errorf("the last steps are %+v", steps)
		}

		for i := range keptEnded + 1 {
			r.event(microVM(fmt.Sprint(i)), engine.Event{Kind: engine.EventTerminated})
		}
		if len(r.Timeline(r.t.Context(), "0").Moments) != 0 || len(r.Timeline(r.t.Context(), "1").Moments) != 1 || len(r.Timeline(r.t.Context(), "vm").Moments) == 0 {
			r.t.Error("only the one that ended first should have been forgotten")
		}
	})
}

func TestActivityIsKeptByOwnerWhateverBecomesOfTimelines(t *testing.T) {
	withRig(t, func(r *rig) {
		for i := range keptEnded + 10 {
			vm := microVM(fmt.Sprint(i))
			vm.Owner.ID = []string{"even", "odd"}[i%2]
			r.event(vm, engine.Event{Kind: engine.EventLaunched})
			r.event(vm, engine.Event{Kind: engine.EventTerminated, Cause: engine.ByExit, Failed: i == 0})
		}
		time.Sleep(3 * time.Minute)
		step := r.Activity(History, func(_, ownerID string) bool { return ownerID == "even" })[Steps-4]
		if step.Launches != keptEnded/2+5 || step.Failures != 1 || step.Time.Second() != 0 {
			r.t.Errorf("the step is %+v", step)
		}
		time.Sleep(History + expiryInterval)
		r.mu.Lock()
		defer r.mu.Unlock()
		if len(r.activity) != 0 {
			r.t.Errorf("%d owners' activity outlasted the history", len(r.activity))
		}
	})
}

func TestOneMicroVMCannotCrowdOutOthersRefusals(t *testing.T) {
	withRig(t, func(r *rig) {
		for range 2 {
			r.Refused(time.Now(), app, "quiet", rules.Refusal{Attempt: rules.Lookup, Name: "a.test", Rule: "a.test"})
		}
		for i := range 2 * keptRefusals {
			r.Refused(time.Now(), app, "loud", rules.Refusal{Attempt: rules.Lookup, Name: fmt.Sprint(i)})
		}
		got := r.Refusals()
		if oldest := got[len(got)-1]; len(got) != keptRefusalsEach+1 || got[0].Name != "999" || oldest.Rule != "a.test" || oldest.Count != 2 {
			r.t.Errorf("there are %d, from %+v to %+v", len(got), got[0], oldest)
		}
	})
}

func TestEndedMicroVMsAreNotHeld(t *testing.T) {
	withRig(t, func(r *rig) {
		var last weak.Pointer[engine.MicroVM]
		for i := range 2 * keptEnded {
			vm := microVM(fmt.Sprint(i))
			r.event(vm, engine.Event{Kind: engine.EventLaunched})
			r.Answered(vm.Version.ARN, 200+i, 1)
			r.Refused(time.Now(), app, vm.ID, rules.Refusal{Attempt: rules.Lookup, Name: vm.ID})
			r.event(vm, engine.Event{Kind: engine.EventTerminated})
			last = weak.Make(vm)
		}
		runtime.GC()
		if last.Value() != nil || len(r.timelines) != keptEnded || len(r.Refusals()) != keptRefusals {
			r.t.Errorf("the last MicroVM is %p, beside %d timelines and %d refusals", last.Value(), len(r.timelines), len(r.Refusals()))
		}
	})
}
