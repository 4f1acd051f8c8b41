package monitor

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
)

func TestMetricsHaveNothingOfAGuestsChoosing(t *testing.T) {
	withRig(t, func(r *rig) {
		scrape := func() string {
			reply := httptest.NewRecorder()
			r.Metrics(func() map[ImageState]uint64 { return Census(nil) }).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/metrics", nil))
			return strings.NewReplacer(`,image="app"`, "", `image="app",`, "", `region="us-east-1",`, "", `,region="us-east-1"`, "").Replace(reply.Body.String())
		}
		vm := microVM("microvm-1")
		r.hook(vm, engine.HookCall{Hook: engine.HookResume, Failure: &engine.HookError{Hook: engine.HookResume, Status: 500}})
		r.event(vm, engine.Event{Kind: engine.EventResumed, Took: 30 * time.Millisecond})
		r.Refused(time.Now(), app, vm.ID, rules.Refusal{Attempt: rules.Lookup, Name: "chosen.test", Skipped: 4})
		r.Answered(vm.Version.ARN, 502, 1)
		r.Answered(vm.Version.ARN, 777, 1)
		got := scrape()
		for _, want := range []string{
			`hook_failures_total{hook="resume"} 1`, `hook_failures_total{hook="run"} 0`, `egress_refused_total{attempt="lookup"} 5`,
			`resume_duration_seconds_bucket{le="0.025"} 0`, `resume_duration_seconds_bucket{le="0.05"} 1`, `resume_duration_seconds_bucket{le="60"} 1`,
			`endpoint_responses_total{status="502"} 1`, `endpoint_responses_total{status="other"} 1`,
		} {
			if !strings.Contains(got, "\nsandpit_"+want+"\n") {
				t.Errorf("missing %s", want)
			}
		}
		if strings.Contains(got, "777") || strings.Contains(got, "chosen") || strings.Contains(got, vm.ID) {
			t.Errorf("got:\n%s", got)
		}
		if r.Forget(app); scrape() != "" {
			t.Errorf("a deleted image still has:\n%s", scrape())
		}
	})
}
