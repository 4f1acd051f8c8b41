package monitor

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/monitor/alarm"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("sandpit_"+name, help, append([]string{"region", "image"}, labels...), nil)
}

var (
	launchesDesc     = describe("launches_total", "MicroVMs launched.")
	microVMsDesc     = describe("microvms", "MicroVMs in each state but TERMINATED.", "state")
	terminationsDesc = describe("terminations_total", "MicroVMs terminated.", "cause")
	launchTimeDesc   = describe("launch_duration_seconds", "Time that a MicroVM took to start, with its run hook.")
	resumeTimeDesc   = describe("resume_duration_seconds", "Time that a MicroVM took to resume, with its resume hook.")
	hookFailuresDesc = describe("hook_failures_total", "Hooks of MicroVMs that failed or timed out.", "hook")
	responsesDesc    = describe("endpoint_responses_total", "Responses of MicroVMs' endpoints.", "status")
	refusalsDesc     = describe("egress_refused_total", "Attempts to reach the network that were refused.", "attempt")
	droppedDesc      = describe("log_lines_dropped_total", "Log lines that the log store could not take.")
	matchesDesc      = describe("filter_matches_total", "Log lines that matched a metric filter.", "filter")
	alarmsDesc       = describe("alarm_state", "1 for the state that a filter's alarm is in, and 0 for the others.", "filter", "state")

	liveStates  = []engine.State{engine.Pending, engine.Running, engine.Suspending, engine.Suspended, engine.Terminating}
	alarmStates = []alarm.State{alarm.OK, alarm.Alarm, alarm.InsufficientData}
)

// ImageState is what MicroVMs are counted by.
type ImageState struct {
	ImageARN string
	State    engine.State
}

// Census counts the MicroVMs of an engine.
func Census(vms []*engine.MicroVM) map[ImageState]uint64 {
	counts := map[ImageState]uint64{}
	for _, vm := range vms {
		counts[ImageState{vm.Version.ARN, vm.Status().State}]++
	}
	return counts
}

// Metrics returns a Prometheus handler, which does no authentication. Census returns nil if it cannot count now.
func (m *Monitor) Metrics(census func() map[ImageState]uint64) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{m, census})
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

// collector reads the Monitor at each scrape, so an image's series end with the image.
type collector struct {
	*Monitor
	census func() map[ImageState]uint64
}

// Describe sends nothing, which makes this an unchecked collector.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	inState := c.census()
	var metrics []prometheus.Metric
	c.mu.Lock()
	for imageARN, image := range c.images {
		parsed, _ := arn.Parse(imageARN)
		s := samples{labels: []string{parsed.Region, arn.ImageName(imageARN)}}
		for _, state := range liveStates {
			if inState != nil {
				s.add(microVMsDesc, prometheus.GaugeValue, inState[ImageState{imageARN, state}], string(state))
			}
		}
		s.addTotals(&image.totals)
		for _, f := range image.filters {
			s.addFilter(f)
		}
		metrics = append(metrics, s.metrics...)
	}
	c.mu.Unlock()
	for _, metric := range metrics {
		out <- metric
	}
}

// samples are one image's.
type samples struct {
	labels  []string
	metrics []prometheus.Metric
}

func (s *samples) add(desc *prometheus.Desc, kind prometheus.ValueType, value uint64, labels ...string) {
	s.keep(prometheus.NewConstMetric(desc, kind, float64(value), append(s.labels[:2:2], labels...)...))
}

// keep leaves out a sample with a label that is not UTF-8, so that it cannot spoil the others.
func (s *samples) keep(metric prometheus.Metric, err error) {
	if err == nil {
		s.metrics = append(s.metrics, metric)
	}
}

func (s *samples) addTotals(t *totals) {
	s.add(launchesDesc, prometheus.CounterValue, t.launches)
	s.add(droppedDesc, prometheus.CounterValue, t.droppedLines)
	for desc, counts := range map[*prometheus.Desc]map[string]uint64{
		terminationsDesc: t.terminations, hookFailuresDesc: t.hookFailures, responsesDesc: t.responses, refusalsDesc: t.refusals,
	} {
		for label, count := range counts {
			s.add(desc, prometheus.CounterValue, count, label)
		}
	}
	for desc, h := range map[*prometheus.Desc]*histogram{launchTimeDesc: &t.launch, resumeTimeDesc: &t.resume} {
		buckets := map[float64]uint64{}
		for i, bound := range latencyBounds {
			buckets[bound] = h.within[i]
		}
		s.keep(prometheus.NewConstHistogram(desc, h.count, h.sum, buckets, s.labels...))
	}
}

func (s *samples) addFilter(f *watchedFilter) {
	s.add(matchesDesc, prometheus.CounterValue, f.total, f.Name)
	if f.status == nil {
		return
	}
	for _, state := range alarmStates {
		var value uint64
		if state == f.status.State {
			value = 1
		}
		s.add(alarmsDesc, prometheus.GaugeValue, value, f.Name, string(state))
	}
}
