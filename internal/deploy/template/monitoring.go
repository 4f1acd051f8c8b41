package template

import (
	"strings"

	"github.com/sandpit/sandpit/internal/config"
)

// metricNamespace is Serverless Framework's, so that a stack that is taken over keeps its metrics' history.
const metricNamespace = "ServerlessFramework/Sandboxes"

type logGroupProperties struct {
	LogGroupName    string
	RetentionInDays int    `json:",omitzero"`
	Tags            []pair `json:",omitempty"`
}

type metricFilterProperties struct {
	LogGroupName          ref
	FilterPattern         expression
	MetricTransformations []metricTransformation
}

type metricTransformation struct {
	MetricNamespace, MetricName, MetricValue string
}

type alarmProperties struct {
	AlarmName          string
	AlarmDescription   string
	Namespace          string
	MetricName         string
	Statistic          string
	Period             int
	EvaluationPeriods  int
	DatapointsToAlarm  int
	Threshold          float64
	ComparisonOperator string
	TreatMissingData   string
	AlarmActions       []expression `json:",omitempty"`
	Tags               []pair       `json:",omitempty"`
}

func logGroupID(sandbox *config.Sandbox) string { return fitName(sandbox.LogicalID, "LogGroup") }

// filterID cuts the sandbox's part of an id that is too long, never the filter's.
func filterID(sandbox *config.Sandbox, filter config.Filter, suffix string) string {
	return fitName(sandbox.LogicalID, strings.TrimPrefix(filter.LogicalID, sandbox.LogicalID)+suffix)
}

// metricName is also the name of the alarm on that metric.
func metricName(sandbox *config.Sandbox, filterKey string) string {
	return sandbox.ImageName + "-" + filterKey
}

// addMonitoring adds a sandbox's log group, metric filters and alarms.
func (s *stack) addMonitoring(sandbox *config.Sandbox) {
	o := sandbox.Observability
	s.addResource(logGroupID(sandbox), resource{Type: TypeLogGroup, Properties: logGroupProperties{
		LogGroupName: o.Logs.LogGroup, RetentionInDays: o.Logs.RetentionDays, Tags: pairsOf(sandbox.Tags),
	}})
	for i, filter := range o.Metrics.Filters {
		s.addResource(filterID(sandbox, filter, "MetricFilter"), resource{Type: TypeMetricFilter, Properties: metricFilterProperties{
			LogGroupName:          ref{logGroupID(sandbox)},
			FilterPattern:         valueOf(filter.Pattern),
			MetricTransformations: []metricTransformation{{metricNamespace, metricName(sandbox, filter.Key), "1"}},
		}})
		if o.Alarms != nil {
			s.addResource(filterID(sandbox, filter, "Alarm"), resource{Type: TypeAlarm, Properties: alarmOf(sandbox, o.Alarms.Thresholds[i])})
		}
	}
}

func alarmOf(sandbox *config.Sandbox, when config.Threshold) alarmProperties {
	alarm := alarmProperties{
		AlarmName:          metricName(sandbox, when.Filter),
		AlarmDescription:   "Log lines of the sandbox " + sandbox.ImageName + " that match the filter " + when.Filter,
		Namespace:          metricNamespace,
		MetricName:         metricName(sandbox, when.Filter),
		Statistic:          "Sum",
		Period:             when.PeriodSeconds,
		EvaluationPeriods:  when.EvaluationPeriods,
		DatapointsToAlarm:  when.DatapointsToAlarm,
		Threshold:          when.Threshold,
		ComparisonOperator: when.ComparisonOperator,
		TreatMissingData:   when.TreatMissingData,
		Tags:               pairsOf(sandbox.Tags),
	}
	if notify := sandbox.Observability.Alarms.Notify; notify != nil {
		alarm.AlarmActions = []expression{valueOf(*notify)}
	}
	return alarm
}
