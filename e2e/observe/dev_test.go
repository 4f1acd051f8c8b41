//go:build linux

package observe

import (
	"net/http"
	"strings"
	"testing"

	sdk "github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

func TestDev(t *testing.T) {
	t.Parallel()
	p := newProject(t, `"/bad" -harmless`, 5)
	dev := testkit.Must(harness.StartDev(p.ctx, p.Command(p.ctx, "dev", "--port", "0", "--spares", "0")))(t)
	t.Cleanup(func() { testkit.Check(t, dev.Interrupt()) })
	launch := func(paths ...string) *client.MicroVM {
		vm := testkit.Must(dev.Client.Run(p.ctx, &sdk.RunMicrovmInput{ImageIdentifier: new("app")}))(t)
		for _, path := range paths {
			testkit.Must(harness.Get(p.ctx, vm, path))(t)
		}
		return vm
	}
	first := launch("/bad/1", "/bad/harmless", "/fetch?url=http://other.test")
	second := launch("/bad/2", "/good%1B%5B2J%C2%9B")

	// The lines were counted before the edit, which builds nothing.
	testkit.Check(t, dev.Await(p.ctx, "asked for /good", 1))
	p.configure(`"/bad" -harmless`, 1)
	testkit.Check(t, dev.Await(p.ctx, "ALARM  shop-app-dev-bad: 1 of 1 datapoints > 1, and it takes 1; the latest was 2 in 600s", 1))
	if builds := strings.Count(dev.Stderr.String(), "Building app"); builds != 1 {
		t.Errorf("there were %d builds", builds)
	}

	metrics := p.scrape(dev.Endpoint, func(*http.Request) {})
	testkit.Contains(t, metrics, "200 OK", "sandpit_launches_total 2\n", `sandpit_microvms{state="RUNNING"} 2`, "sandpit_launch_duration_seconds_count 2\n",
		`sandpit_endpoint_responses_total{status="200"} 5`, `sandpit_filter_matches_total{filter="bad"} 2`, `sandpit_alarm_state{filter="bad",state="ALARM"} 1`)
	if strings.Contains(metrics, `sandpit_egress_refused_total{attempt="lookup"} 0`) || !strings.Contains(metrics, `{attempt="lookup"}`) {
		t.Errorf("the refused lookup is not in:\n%s", metrics)
	}

	logs := func(args ...string) string { return p.run(append([]string{"logs", "--sandbox", "app"}, args...)...) }
	testkit.Eventually(t, "the last line is stored", func() bool { return strings.Contains(logs(), "/good␛[2J") })
	for want, got := range map[string]string{
		"asked for /bad/1\nasked for /bad/2\n":          logs("--filter", `[asked, for, path=%/\d$%]`),
		"asked for /bad/1\nasked for /bad/harmless\n":   logs("--filter", "bad", "--microvm", first.ID),
		"asked for /bad/2\nasked for /good␛[2J\uFFFD\n": logs("--microvm", strings.TrimPrefix(second.ID, "microvm-")[:8]),
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	testkit.Contains(t, logs("--filter", "good", "--json"), `"microvmId":"`+second.ID+`","stream":"stdout","message":"asked for /good\u001b[2J\u009b"`)

	p.configure("%(bad)%", 1)
	const refusal = "sandboxes.app.observability.metrics.filters.bad: CloudWatch would refuse this filter pattern"
	testkit.Check(t, dev.Await(p.ctx, refusal, 1))
	said, _ := p.Command(p.ctx, "package", "--bucket", "zips", "--base-image-version", "3").CombinedOutput()
	testkit.Contains(t, string(said), refusal)
}
