package lines

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/monitor/alarm"
	"github.com/sandpit/sandpit/internal/monitor/observability"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/postgres"
)

func alarmOn(pattern, missingData string) observability.Settings {
	return observability.Settings{Filters: []observability.Filter{{Name: "errors", Pattern: pattern, Alarm: &alarm.Rule{
		Threshold: 1, PeriodSeconds: 10, EvaluationPeriods: 1, DatapointsToAlarm: 1,
		ComparisonOperator: "GreaterThanThreshold", TreatMissingData: missingData,
	}}}}
}

// stepped is a gateway whose follower is told the time.
type stepped struct {
	*gateway
	follower *follower
}

func newStepped(t *testing.T, url string, settings observability.Settings) stepped {
	g := newGateway(t, url, settings)
	return stepped{g, g.store.newFollower(g.Monitor)}
}

// runUntil polls as of every third second up to a time.
func (g stepped) runUntil(t *testing.T, from, until time.Time) {
	for now := from; !now.After(until); now = now.Add(3 * time.Second) {
		h := testkit.Must(g.follower.readHead(t.Context()))(t)
		h.now = now
		testkit.Check(t, g.follower.advance(t.Context(), h))
		g.follower.work.Wait()
	}
}

func (g stepped) status(t *testing.T) string {
	status := g.Filters()[0].Alarm
	status.Since, status.Reason = status.Since.UTC(), ""
	return string(testkit.Must(json.Marshal(status))(t))
}

// beginEarlier makes the fleet's filter ten minutes old, and returns a clock that counts seconds from then.
func beginEarlier(t *testing.T, g stepped) (at func(seconds int) time.Time) {
	began, tally := time.Now().Add(-10*time.Minute).Truncate(alarm.Interval), g.Tallies()[shop][0]
	tally.Since = began
	_, _, err := g.store.joinFilter(t.Context(), shop, tally)
	testkit.Check(t, err)
	return func(seconds int) time.Time { return began.Add(time.Duration(seconds) * time.Second) }
}

func TestGatewaysAgreeOnAnAlarmAndReportItOnce(t *testing.T) {
	url, settings := postgres.Database(t), alarmOn("ERROR", "ignore")
	a, b := newStepped(t, url, settings), newStepped(t, url, settings)
	at := beginEarlier(t, a)
	add(t, a.store, printed(shop, "vm", at(-5), "ERROR before the filter", "ERROR too"))
	add(t, a.store, printed(shop, "vm", at(5), "ERROR"))
	b.runUntil(t, at(1), at(10))
	a.runUntil(t, at(0), at(30))
	add(t, a.store, printed(shop, "vm", at(29), "ERROR that came late", "ERROR too"))
	b.runUntil(t, at(13), at(40))
	a.runUntil(t, at(33), at(200))
	b.runUntil(t, at(43), at(200))
	want := []alarm.State{alarm.OK, alarm.Alarm}
	if !slices.Equal(a.seen, want) || !slices.Equal(b.seen, want) || !slices.Equal(append(a.reported, b.reported...), want) {
		t.Fatalf("they saw %v and %v, and reported %v and %v", a.seen, b.seen, a.reported, b.reported)
	}

	// No recent line says that the alarm is raised.
	late := newStepped(t, url, settings)
	late.runUntil(t, at(200), at(230))
	if late.status(t) != a.status(t) || b.status(t) != a.status(t) || len(late.seen) > 0 {
		t.Errorf("a new gateway saw %v, and the three have\n%s\n%s\n%s", late.seen, a.status(t), b.status(t), late.status(t))
	}

	testkit.Must(a.Watch(shop, shop, alarmOn("FATAL", "ignore")))(t)
	a.runUntil(t, at(203), at(203))
	changed := newStepped(t, url, alarmOn("FATAL", "ignore"))
	changed.runUntil(t, at(203), at(203))
	if state := changed.Filters()[0].Alarm.State; state != alarm.InsufficientData {
		t.Errorf("the alarm of a new pattern begins as %s", state)
	}
	a.Forget(shop)
	a.runUntil(t, at(206), at(209))
	if rows := number(t, a.store, "SELECT count(*) FROM log_filters"); rows != 0 || len(a.follower.counters) != 0 {
		t.Errorf("a deleted image leaves %d filters and %d counters", rows, len(a.follower.counters))
	}
}

func TestAlarmsWaitForTheLinesOfAnOutage(t *testing.T) {
	g := newStepped(t, postgres.Database(t), alarmOn("ALIVE", "breaching"))
	at := beginEarlier(t, g)
	add(t, g.store, printed(shop, "vm", at(5), "ALIVE"))
	g.runUntil(t, at(0), at(15))
	g.runUntil(t, at(100), at(103)) // it has heard nothing for over a minute
	for second := 15; second < 100; second += 10 {
		add(t, g.store, printed(shop, "vm", at(second), "ALIVE"))
	}
	add(t, g.store, printed(shop, "vm", at(45), "ALIVE"))
	g.runUntil(t, at(106), at(109))
	changes := g.Filters()[0].Alarm.Changes
	if !slices.Equal(g.reported, []alarm.State{alarm.OK, alarm.Alarm, alarm.OK}) || !changes[1].Time.Equal(at(50)) || !changes[2].Time.Equal(at(60)) {
		t.Errorf("the changes are %+v", changes)
	}
}

func TestReportsDoNotFlap(t *testing.T) {
	s, start := open(t, postgres.Database(t), 0), time.Now().Truncate(alarm.Interval)
	for i, step := range []struct {
		after time.Duration
		to    alarm.State
		first bool
	}{
		{0, alarm.Alarm, true},
		{time.Millisecond, alarm.Alarm, false},
		{2 * time.Millisecond, alarm.OK, false}, // of a gateway that missed a line
		{10 * time.Second, alarm.Alarm, false},
		{20 * time.Second, alarm.OK, true},
		{0, alarm.Alarm, false}, // of a gateway that was cut off
		{30 * time.Second, alarm.OK, false},
		{40 * time.Second, alarm.Alarm, true},
		{time.Hour, alarm.Alarm, true}, // its end was never reported
	} {
		change := monitor.AlarmChange{Time: start.Add(step.after), Image: shop, Filter: "errors", To: step.to}
		if first := testkit.Must(s.FirstToReport(t.Context(), change))(t); first != step.first {
			t.Errorf("step %d gives %t", i, first)
		}
	}
}
