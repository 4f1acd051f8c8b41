package template

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/config/jsontree"
)

// Widgets have no position, so they flow in order on a grid of this width.
const (
	fullWidth   = 24
	halfWidth   = fullWidth / 2
	graphHeight = 6

	graphPeriodSeconds = 300
	newestLines        = "sort @timestamp desc | limit 50"
)

type dashboardProperties struct {
	DashboardName string
	DashboardBody expression
}

// https://docs.aws.amazon.com/AmazonCloudWatch/latest/APIReference/CloudWatch-Dashboard-Body-Structure.html
type dashboardBody struct {
	Widgets []widget `json:"widgets"`
}

type widget struct {
	Type       string           `json:"type"`
	Width      int              `json:"width"`
	Height     int              `json:"height"`
	Properties widgetProperties `json:"properties"`
}

// widgetProperties has the fields of all types of widget.
type widgetProperties struct {
	Markdown    string      `json:"markdown,omitzero"`
	Title       string      `json:"title,omitzero"`
	Region      string      `json:"region,omitzero"`
	Alarms      []string    `json:"alarms,omitzero"`
	Metrics     [][]any     `json:"metrics,omitzero"` // namespace, name, dimensions, and perhaps a [metricAxis]
	Stat        string      `json:"stat,omitzero"`
	Period      int         `json:"period,omitzero"`
	Annotations annotations `json:"annotations,omitzero"`
	Query       string      `json:"query,omitzero"`
	View        string      `json:"view,omitzero"`
}

type metricAxis struct {
	YAxis string `json:"yAxis"`
}

type annotations struct {
	Horizontal []horizontalLine `json:"horizontal"`
}

type horizontalLine struct {
	Label string  `json:"label"`
	Value float64 `json:"value"`
}

func (s *stack) addDashboard() {
	shown := slices.DeleteFunc(slices.Clone(s.service.Sandboxes), func(b config.Sandbox) bool { return !b.Observability.Dashboard.Enabled })
	// Only alarms' ARNs have anything for CloudFormation to fill in.
	substituted := slices.ContainsFunc(shown, func(b config.Sandbox) bool { return len(thresholdsOf(&b)) > 0 })

	var body dashboardBody
	for i := range shown {
		// The other names in a section cannot hold a "$".
		heading := "## " + plainMarkdown(shown[i].Name)
		if substituted {
			heading = escapeSub(heading)
		}
		body.Widgets = append(body.Widgets, widget{"text", fullWidth, 1, widgetProperties{Markdown: heading}})
		body.Widgets = append(body.Widgets, section{&shown[i], s.service.Region}.widgets()...)
	}
	value, err := jsontree.From(body)
	s.err = errors.Join(s.err, err)

	text := string(jsontree.JSON(value))
	dashboard := dashboardProperties{DashboardName: DashboardName(s.service), DashboardBody: text}
	if substituted {
		dashboard.DashboardBody = sub{text}
	}
	s.addResource(DashboardID, resource{Type: TypeDashboard, Properties: dashboard})
}

// markdownSyntax leaves out "_", which means nothing inside a word.
var markdownSyntax = regexp.MustCompile("[\\\\`*\\[\\]<>]")

func plainMarkdown(text string) string {
	return markdownSyntax.ReplaceAllString(strings.Join(strings.Fields(text), " "), `\$0`)
}

func thresholdsOf(sandbox *config.Sandbox) []config.Threshold {
	if sandbox.Observability.Alarms == nil {
		return nil
	}
	return sandbox.Observability.Alarms.Thresholds
}

// section is one sandbox's part of the dashboard.
type section struct {
	sandbox *config.Sandbox
	region  string
}

func (s section) widgets() []widget {
	var widgets []widget
	if len(thresholdsOf(s.sandbox)) > 0 {
		widgets = append(widgets, s.alarmStates())
	}
	group, filters := s.sandbox.Observability.Logs.LogGroup, s.sandbox.Observability.Metrics.Filters
	widgets = append(widgets, s.graph("Log bytes and events",
		[]any{"AWS/Logs", "IncomingBytes", "LogGroupName", group},
		[]any{"AWS/Logs", "IncomingLogEvents", "LogGroupName", group, metricAxis{"right"}},
	))
	if len(filters) > 0 {
		widgets = append(widgets, s.filterGraph())
	}
	widgets = append(widgets,
		// Each MicroVM writes to a stream of its own.
		s.query("MicroVMs that logged", halfWidth, "bar", "stats count_distinct(@logStream) as microvms by bin(5m)"),
		s.query("Newest log lines", fullWidth, "table", "fields @timestamp, @message | "+newestLines),
	)
	if slices.ContainsFunc(filters, func(f config.Filter) bool { return f.Key == "errors" }) {
		widgets = append(widgets, s.query("Newest errors", fullWidth, "table",
			"fields @timestamp, @message | filter @message like /(?i)(error|exception|fail)/ | "+newestLines))
	}
	return widgets
}

func (s section) alarmStates() widget {
	var alarms []string
	for _, threshold := range thresholdsOf(s.sandbox) {
		name := escapeSub(metricName(s.sandbox, threshold.Filter))
		alarms = append(alarms, "arn:${AWS::Partition}:cloudwatch:"+s.region+":${AWS::AccountId}:alarm:"+name)
	}
	return widget{"alarm", fullWidth, 2, widgetProperties{Title: "Alarms", Alarms: alarms}}
}

func (s section) filterGraph() widget {
	var metrics [][]any
	for _, filter := range s.sandbox.Observability.Metrics.Filters {
		metrics = append(metrics, []any{metricNamespace, metricName(s.sandbox, filter.Key)})
	}
	graph := s.graph("Log lines by filter", metrics...)
	lines := &graph.Properties.Annotations.Horizontal
	for _, threshold := range thresholdsOf(s.sandbox) {
		*lines = append(*lines, horizontalLine{Label: threshold.Filter + " threshold", Value: threshold.Threshold})
	}
	return graph
}

func (s section) graph(title string, metrics ...[]any) widget {
	return widget{"metric", halfWidth, graphHeight, widgetProperties{
		Title: title, Region: s.region, Metrics: metrics, Stat: "Sum", Period: graphPeriodSeconds,
	}}
}

func (s section) query(title string, width int, view, query string) widget {
	return widget{"log", width, graphHeight, widgetProperties{
		Title: title, Region: s.region, View: view,
		Query: "SOURCE '" + s.sandbox.Observability.Logs.LogGroup + "' | " + query,
	}}
}
