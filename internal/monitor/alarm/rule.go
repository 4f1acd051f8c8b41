// Package alarm evaluates a CloudWatch alarm on the Sum of a metric filter, which
// has no datapoint for a period in which nothing matched.
//
// https://docs.aws.amazon.com/AmazonCloudWatch/latest/monitoring/AlarmThatSendsEmail.html
package alarm

import (
	"fmt"
	"time"
)

// Interval is how often alarms are evaluated, and the shortest period.
const Interval = 10 * time.Second

// CloudWatch's limits on the time that an alarm looks at, in seconds.
const (
	hour = 60 * 60
	day  = 24 * hour
	week = 7 * day
)

// State is spelled as AWS does.
type State string

// The states. An alarm starts with InsufficientData.
const (
	OK               State = "OK"
	Alarm            State = "ALARM"
	InsufficientData State = "INSUFFICIENT_DATA"
)

// The ways to treat missing data.
const (
	notBreaching = "notBreaching"
	breaching    = "breaching"
	ignore       = "ignore"
	missing      = "missing"
)

var operators = map[string]struct {
	sign     string
	breaches func(value, threshold float64) bool
}{
	"GreaterThanThreshold":          {">", func(v, t float64) bool { return v > t }},
	"GreaterThanOrEqualToThreshold": {">=", func(v, t float64) bool { return v >= t }},
	"LessThanThreshold":             {"<", func(v, t float64) bool { return v < t }},
	"LessThanOrEqualToThreshold":    {"<=", func(v, t float64) bool { return v <= t }},
}

// Rule is an entry of alarms.thresholds. Its JSON is a stored format.
type Rule struct {
	Threshold          float64 `json:"threshold"`
	PeriodSeconds      int     `json:"period"`
	EvaluationPeriods  int     `json:"evaluationPeriods"`
	DatapointsToAlarm  int     `json:"datapointsToAlarm"`
	ComparisonOperator string  `json:"comparisonOperator"`
	TreatMissingData   string  `json:"treatMissingData"`
}

// Check refuses a rule that CloudWatch would refuse. The other methods need a rule that has passed.
func (r Rule) Check() error {
	period, longest := r.PeriodSeconds, week
	if period < hour {
		longest = day
	}
	switch _, known := operators[r.ComparisonOperator]; {
	case period < 10 || period > week || period%60 != 0 && period != 10 && period != 20 && period != 30:
		return fmt.Errorf("period is %d; make it 10, 20, 30 or a multiple of 60 seconds", period)
	case r.EvaluationPeriods > longest/period:
		return fmt.Errorf("with this period an alarm can look at %d hours; make evaluationPeriods at most %d", longest/hour, longest/period)
	case r.DatapointsToAlarm < 1 || r.DatapointsToAlarm > r.EvaluationPeriods:
		return fmt.Errorf("datapointsToAlarm is %d; make it from 1 to evaluationPeriods", r.DatapointsToAlarm)
	case !known:
		return fmt.Errorf("comparisonOperator is %.40q; make it one such as GreaterThanThreshold", r.ComparisonOperator)
	}
	switch r.TreatMissingData {
	case notBreaching, breaching, ignore, missing:
		return nil
	}
	return fmt.Errorf("treatMissingData is %.40q; make it notBreaching, breaching, ignore or missing", r.TreatMissingData)
}

// Period is the time that one datapoint sums.
func (r Rule) Period() time.Duration { return time.Duration(r.PeriodSeconds) * time.Second }

// evaluationRange is how many periods are searched for datapoints. AWS documents only that 3 has a range of 5.
func (r Rule) evaluationRange() int { return r.EvaluationPeriods + 2 }

// Lookback is how far back Evaluate looks.
func (r Rule) Lookback() time.Duration { return time.Duration(r.evaluationRange()) * r.Period() }

// Evaluate returns the alarm's next state and the reason for it. An empty reason means that the state is unchanged.
func (r Rule) Evaluate(counts *Counts, now time.Time, current State) (next State, reason string) {
	operator := operators[r.ComparisonOperator]
	var present, breached, oldest int
	var latest int64
	sums := counts.datapoints(now, r.Period(), r.evaluationRange())
	for age := 1; age <= len(sums) && present < r.EvaluationPeriods; age++ {
		sum := sums[len(sums)-age]
		if sum == 0 {
			continue
		}
		present++
		if present == 1 {
			latest = sum
		}
		oldest = age
		if operator.breaches(float64(sum), r.Threshold) {
			breached++
		}
	}

	absent := r.EvaluationPeriods - present
	reason = fmt.Sprintf("no line matched in the last %d periods of %ds", len(sums), r.PeriodSeconds)
	if present > 0 {
		reason = fmt.Sprintf("%d of %d datapoints %s %v, and it takes %d; the latest was %d in %ds",
			breached, r.EvaluationPeriods, operator.sign, r.Threshold, r.DatapointsToAlarm, latest, r.PeriodSeconds)
	}
	if absent > 0 {
		reason += fmt.Sprintf(" (%d missing, treated as %s)", absent, r.TreatMissingData)
	}
	if r.TreatMissingData == breaching {
		breached += absent
	}
	switch {
	case breached >= r.DatapointsToAlarm:
		return Alarm, reason
	case r.TreatMissingData == breaching, r.TreatMissingData == notBreaching, breached < present:
		return OK, reason
	case r.TreatMissingData == ignore:
		return current, ""
	case present == 0:
		return InsufficientData, reason
	case oldest >= r.DatapointsToAlarm: // too few datapoints, but all breach, and no other has come in time
		return Alarm, reason
	default:
		return current, ""
	}
}

// Datapoints returns one sum of a period for each step from first until now. An evaluation sums the period that ends
// then, so a step may have several: it gets the one that is furthest towards a breach, or 0 if all are missing.
// Both first and step must be multiples of Interval.
func (r Rule) Datapoints(counts *Counts, first, now time.Time, step time.Duration) []int64 {
	evaluations, inPeriod, inStep := int(now.Sub(first)/Interval)+1, int(r.Period()/Interval), int(step/Interval)
	slots := counts.Sums(now.Add(Interval), Interval, inPeriod+evaluations)
	worst := make([]int64, (evaluations+inStep-1)/inStep)
	breaches := operators[r.ComparisonOperator].breaches
	var sum int64
	for _, count := range slots[:inPeriod] {
		sum += count
	}
	for i := range evaluations {
		sum += slots[inPeriod+i] - slots[i]
		if kept := &worst[i/inStep]; sum > 0 && (*kept == 0 || breaches(float64(sum), float64(*kept))) {
			*kept = sum
		}
	}
	return worst
}
