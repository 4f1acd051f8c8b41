package alarm

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

const retain State = "RETAINED"

// The tables of "How alarm state is evaluated when data is missing", and the cases in the text after them.
// X breaches, 0 does not, - is missing, and the newest is last.
func TestDocumentedTables(t *testing.T) {
	treatments := [...]string{missing, ignore, breaching, notBreaching}
	for _, row := range []struct {
		toAlarm int
		points  string
		want    [len(treatments)]State
	}{
		{3, "0-X-X", [...]State{OK, OK, OK, OK}},
		{3, "0----", [...]State{OK, OK, OK, OK}},
		{3, "-----", [...]State{InsufficientData, retain, Alarm, OK}},
		{3, "0XX-X", [...]State{Alarm, Alarm, Alarm, Alarm}},
		{3, "--X--", [...]State{Alarm, retain, Alarm, OK}},
		{2, "0-X-X", [...]State{Alarm, Alarm, Alarm, Alarm}},
		{2, "00X0X", [...]State{Alarm, Alarm, Alarm, Alarm}},
		{2, "0-X--", [...]State{OK, OK, Alarm, OK}},
		{2, "----0", [...]State{OK, OK, Alarm, OK}},
		{2, "---X-", [...]State{Alarm, retain, Alarm, OK}},
		{3, "----X", [...]State{retain, retain, Alarm, OK}},
		{3, "---X-", [...]State{retain, retain, Alarm, OK}},
		{3, "0-----", [...]State{InsufficientData, retain, Alarm, OK}},
	} {
		var counts Counts
		now := time.Unix(1_800_000_070, 0) // not on a multiple of the period
		for _, point := range row.points {
			for i := range map[rune]int{'0': 5, 'X': 6}[point] {
				counts.Add(now.Add(time.Duration(i) * time.Second))
			}
			now = now.Add(5 * time.Minute)
		}
		for i, treatment := range treatments {
			rule := Rule{5, 300, 3, row.toAlarm, "GreaterThanThreshold", treatment}
			if got, reason := rule.Evaluate(&counts, now, retain); got != row.want[i] {
				t.Errorf("%d of 3, %s, %s: got %s (%s), want %s", row.toAlarm, row.points, treatment, got, reason, row.want[i])
			}
		}
	}
}

func TestOneBurstRaisesAnAlarmOnce(t *testing.T) {
	for _, rule := range []Rule{
		{2, 60, 1, 1, "GreaterThanThreshold", notBreaching},
		{5, 300, 1, 1, "GreaterThanThreshold", notBreaching},
		{2, 60, 3, 1, "GreaterThanThreshold", notBreaching},
	} {
		var counts Counts
		state, changes, start := OK, []State{}, time.Unix(1_800_000_000, 0)
		for passed := time.Duration(0); passed < 2*rule.Lookback(); passed += Interval {
			if passed < 4*Interval {
				counts.Add(start.Add(passed))
				counts.Add(start.Add(passed))
			}
			if next, _ := rule.Evaluate(&counts, start.Add(passed), state); next != state {
				state, changes = next, append(changes, next)
			}
		}
		if !slices.Equal(changes, []State{Alarm, OK}) {
			t.Errorf("%v: it went to %v", rule, changes)
		}
	}
}

func TestOperators(t *testing.T) {
	for operator, want := range map[string][3]State{
		"GreaterThanThreshold": {OK, OK, Alarm}, "GreaterThanOrEqualToThreshold": {OK, Alarm, Alarm},
		"LessThanThreshold": {Alarm, OK, OK}, "LessThanOrEqualToThreshold": {Alarm, Alarm, OK},
	} {
		var counts Counts
		for i := range want {
			counts.Add(time.Unix(100, 0))
			if got, reason := (Rule{2, 10, 1, 1, operator, missing}).Evaluate(&counts, time.Unix(110, 0), retain); got != want[i] {
				t.Errorf("%d %s 2: got %s (%s)", i+1, operator, got, reason)
			}
		}
	}
}

func TestCheck(t *testing.T) {
	const above = "GreaterThanThreshold"
	for rule, want := range map[Rule]string{
		{0, 10, 8640, 1, above, missing}:   "",
		{0, hour, 168, 168, above, ignore}: "",
		{0, 0, 1, 1, above, missing}:       "period is 0",
		{0, 40, 1, 1, above, missing}:      "period is 40",
		{0, 10, 8641, 1, above, missing}:   "at most 8640",
		{0, hour, 169, 1, above, missing}:  "at most 168",
		{0, 10, -1, 1, above, missing}:     "datapointsToAlarm",
		{0, 10, 1, 1, ">", missing}:        "comparisonOperator",
		{0, 10, 1, 1, above, ""}:           "treatMissingData",
	} {
		if err := rule.Check(); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", rule, err, want)
		}
	}
}

func TestAStepHasABreachingDatapointExactlyIfAnEvaluationInItFoundOne(t *testing.T) {
	random, first := rand.New(rand.NewPCG(1, 2)), time.Unix(1_800_000_000, 0)
	for range 200 {
		rule := Rule{
			Threshold: 3, PeriodSeconds: []int{10, 30, 60, 300}[random.IntN(4)], EvaluationPeriods: 1, DatapointsToAlarm: 1,
			ComparisonOperator: []string{"GreaterThanThreshold", "LessThanOrEqualToThreshold"}[random.IntN(2)], TreatMissingData: notBreaching,
		}
		const evaluations = 60
		inStep, breaches := 1+random.IntN(6), operators[rule.ComparisonOperator].breaches
		var counts Counts
		for range random.IntN(60) {
			counts.Add(first.Add(time.Duration(random.IntN(900)-300) * time.Second))
		}
		want := make([]bool, (evaluations+inStep-1)/inStep)
		for i := range evaluations {
			end := first.Add(time.Duration(i+1) * Interval)
			if counts.Sums(end, rule.Period(), 1)[0] > 0 {
				state, _ := rule.Evaluate(&counts, end, OK)
				want[i/inStep] = want[i/inStep] || state == Alarm
			}
		}
		for i, datapoint := range rule.Datapoints(&counts, first, first.Add(evaluations*Interval-time.Second), time.Duration(inStep)*Interval) {
			if got := datapoint > 0 && breaches(float64(datapoint), rule.Threshold); got != want[i] {
				t.Fatalf("with %+v, step %d of %d evaluations has %d, and the counts are %v", rule, i, inStep, datapoint, counts)
			}
		}
	}
}
