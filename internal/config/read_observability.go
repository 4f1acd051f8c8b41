package config

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sandpit/sandpit/internal/monitor/alarm"
	"github.com/sandpit/sandpit/internal/monitor/filter"
)

const (
	defaultRetentionDays = 14
	defaultFilterKey     = "errors"
	defaultFilterPattern = "%[Ee][Rr][Rr][Oo][Rr]|[Ee][Xx][Cc][Ee][Pp][Tt][Ii][Oo][Nn]|[Ff][Aa][Ii][Ll]%"

	defaultThreshold     = 5
	defaultPeriodSeconds = 300
	defaultComparison    = "GreaterThanThreshold"
	defaultMissingData   = "notBreaching"

	// CloudWatch's limits.
	maxFilters      = 100
	maxFilterName   = 255 - maxImageName - len("-")
	maxAlarmSeconds = 7 * 24 * 60 * 60
)

var (
	retentionDays = []int{1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922, 3288, 3653}
	comparisons   = []string{defaultComparison, "GreaterThanOrEqualToThreshold", "LessThanThreshold", "LessThanOrEqualToThreshold"}
	// It is compiled on first use, because its long repeat would slow the start of every command.
	logGroupName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\w/.#-]{1,512}$`) })
)

func readObservability(s setting, sandbox *Sandbox) Observability {
	// "observability: false" turns off everything but the logs.
	monitored := s.toggle(true, "logs", "metrics", "alarms", "dashboard")

	logs := s.get("logs").allow("enabled", "retentionDays", "logGroup")
	group := logs.get("logGroup").matching(logGroupName(), "a name of at most 512 letters, digits and _ - / . #")
	o := Observability{Logs: Logs{
		Enabled:       logs.get("enabled").boolean(true),
		RetentionDays: logs.get("retentionDays").strict().integerAmong(retentionDays, "days", defaultRetentionDays),
		LogGroup:      cmp.Or(group, "/aws/lambda-microvms/"+sandbox.ImageName),
	}}
	monitored = monitored && o.Logs.Enabled

	o.Dashboard.Enabled = s.get("dashboard").allow("enabled").get("enabled").boolean(true) && monitored

	metrics := s.get("metrics").allow("enabled", "filters")
	filters, complete := readFilters(metrics.get("filters"), sandbox.LogicalID)
	if metrics.get("enabled").boolean(true) && monitored {
		o.Metrics = Metrics{Enabled: true, Filters: filters}
	}

	if alarms := s.get("alarms"); alarms.given() {
		if !o.Logs.Enabled {
			alarms.strict().refuse(`alarms need logs, which are disabled; enable logs or remove "alarms"`)
		} else if !o.Metrics.Enabled {
			alarms.strict().refuse(`alarms need metrics, which are disabled; enable metrics or remove "alarms"`)
		}
		o.Alarms = readAlarms(alarms, filters, complete)
	}
	return o
}

// readFilters returns the filters, and whether none was dropped for a mistake.
func readFilters(s setting, sandboxID string) (filters []Filter, complete bool) {
	pairs := []Pair{{Key: defaultFilterKey, Value: Value{Text: defaultFilterPattern}}}
	complete = s.absent()
	if s.value.kind == mappingKind {
		pairs = s.pairs(checkFilter)
		checkPatterns(s, pairs)
		complete = len(pairs) == len(s.value.keys)
	} else {
		s.expected("a mapping of names to filter patterns")
	}
	if len(pairs) > maxFilters {
		s.strict().refuse("has %d filters, and the limit is %d; remove some", len(pairs), maxFilters)
		return nil, false
	}
	for _, pair := range pairs {
		filters = append(filters, Filter{Key: pair.Key, LogicalID: sandboxID + logicalIDPart(pair.Key), Pattern: pair.Value})
	}
	return filters, complete
}

// checkPatterns reports bad patterns but keeps them, so that with configValidationMode: warn CloudWatch decides.
func checkPatterns(s setting, filters []Pair) {
	withRegex := 0
	for _, pair := range filters[:min(len(filters), maxFilters)] {
		pattern, err := filter.Parse(pair.Value.Text)
		if err != nil {
			s.key(pair.Key).refuse("CloudWatch would refuse this filter pattern: %v", err)
		} else if pattern.HasRegex() {
			withRegex++
			if withRegex > filter.MaxWithRegex {
				s.key(pair.Key).refuse("CloudWatch allows a regular expression in only %d of a sandbox's filters; use terms here", filter.MaxWithRegex)
			}
		}
	}
}

func checkFilter(filter Pair) string {
	switch id := logicalIDPart(filter.Key); {
	case id == "":
		return "a filter's name needs an ASCII letter or digit; rename it"
	case strings.ContainsAny(filter.Key, ":*$") || strings.ContainsFunc(filter.Key, func(c rune) bool { return c < ' ' || c > '~' }):
		return `a filter's name becomes a metric's, which must be ASCII without ":", "*" or "$"; rename it`
	case max(len(id), len(filter.Key)) > maxFilterName:
		return "this name is too long for a metric and its CloudFormation id; shorten it"
	}
	return ""
}

func readAlarms(s setting, filters []Filter, filtersComplete bool) *Alarms {
	if s.allow("notify", "thresholds").value.kind != mappingKind {
		return nil
	}
	notify := s.get("notify")
	if notify.absent() {
		s.warn(`nobody is told when these alarms fire; set "notify" to an SNS topic`)
	}
	alarms := &Alarms{Notify: readARN(notify, anyARN, "an SNS topic's ARN, or a CloudFormation function such as !Ref")}

	thresholds := s.get("thresholds")
	var names []string
	for _, filter := range filters {
		names = append(names, filter.Key)
		alarms.Thresholds = append(alarms.Thresholds, readThreshold(thresholds.get(filter.Key), filter.Key))
	}
	for _, key := range thresholds.keys() {
		if filtersComplete && !slices.Contains(names, key) && !s.loader.report.full(s.severity) {
			thresholds.key(key).refuse("metrics.filters has no filter of this name; %s", suggest(key, names))
		}
	}
	return alarms
}

func readThreshold(s setting, filter string) Threshold {
	s.allow("threshold", "period", "evaluationPeriods", "datapointsToAlarm", "comparisonOperator", "treatMissingData")
	t := Threshold{
		Filter:             filter,
		Threshold:          s.get("threshold").number(defaultThreshold),
		PeriodSeconds:      s.get("period").integer("a whole number of seconds", maxAlarmSeconds, defaultPeriodSeconds),
		EvaluationPeriods:  s.get("evaluationPeriods").integer("a whole number", maxAlarmSeconds, 1),
		ComparisonOperator: cmp.Or(s.get("comparisonOperator").oneOf(comparisons...), defaultComparison),
		TreatMissingData:   cmp.Or(s.get("treatMissingData").oneOf(defaultMissingData, "breaching", "ignore", "missing"), defaultMissingData),
	}
	datapoints := s.get("datapointsToAlarm")
	t.DatapointsToAlarm = datapoints.integer("a whole number", maxAlarmSeconds, 1)
	if t.DatapointsToAlarm > t.EvaluationPeriods {
		datapoints.expected("at most evaluationPeriods (%d)", t.EvaluationPeriods)
		t.DatapointsToAlarm = 1
	}
	if err := t.Rule().Check(); err != nil {
		s.refuse("%v", err)
	}
	return t
}

// Rule returns the threshold as it is evaluated.
func (t Threshold) Rule() alarm.Rule {
	return alarm.Rule{
		Threshold: t.Threshold, PeriodSeconds: t.PeriodSeconds, EvaluationPeriods: t.EvaluationPeriods,
		DatapointsToAlarm: t.DatapointsToAlarm, ComparisonOperator: t.ComparisonOperator, TreatMissingData: t.TreatMissingData,
	}
}
