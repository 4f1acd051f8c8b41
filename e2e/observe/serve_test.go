//go:build linux

package observe

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	signer "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/fixture"
	"github.com/sandpit/sandpit/internal/testkit/fleet"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

func (p *project) newKey(args ...string) (key aws.Credentials) {
	testkit.Check(p.t, json.Unmarshal([]byte(p.run(append([]string{"keys", "create", "--json"}, args...)...)), &key))
	return key
}

func (p *project) signing(key aws.Credentials) func(*http.Request) {
	return func(r *http.Request) {
		testkit.Check(p.t, signer.NewSigner().SignHTTP(p.ctx, key, r, fmt.Sprintf("%x", sha256.Sum256(nil)), "lambda", "us-east-1", time.Now()))
	}
}

func TestServe(t *testing.T) {
	t.Parallel()
	p := newProject(t, `"/bad"`, 0)
	var posted fixture.Output
	webhook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(&posted, r.Body) }))
	t.Cleanup(webhook.Close)
	admin, limited := p.newKey("admin"), p.newKey("guest", "--image", "shop-app-dev")
	p.Env = []string{"AWS_ACCESS_KEY_ID=" + admin.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + admin.SecretAccessKey, "SANDPIT_METRICS_TOKEN=from-variable"}
	serve := func(args ...string) (*harness.Process, string) {
		server := p.start(append([]string{"serve", "--listen", "127.0.0.1:0", "--spares", "0", "--terminate-on-stop", "--accept-no-limits"}, args...)...)
		return server, testkit.Must(server.AwaitReady(p.ctx))(t)
	}

	server, endpoint := serve("--alarm-webhook", webhook.URL)
	p.run("deploy", "--endpoint", endpoint)
	p.run("invoke", "--sandbox", "app", "--path", "/bad", "--endpoint", endpoint)
	testkit.Check(t, server.Await(p.ctx, "state=ALARM alarm=shop-app-dev-bad", 1))
	testkit.Eventually(t, "the webhook is called", func() bool { return strings.Contains(posted.String(), `"state":"ALARM"`) })
	testkit.Contains(t, posted.String(), `"alarm":"shop-app-dev-bad"`, `"filter":"bad"`, `"text":"ALARM  shop-app-dev-bad: 1 of 1`)
	if got := p.run("logs", "--sandbox", "app", "--filter", "%/b.d%", "--endpoint", endpoint); got != "asked for /bad\n" {
		t.Errorf("the logs have %q", got)
	}

	testkit.Contains(t, p.scrape(endpoint, bearing("from-variable")), "200 OK", `sandpit_filter_matches_total{filter="bad"} 1`, `sandpit_endpoint_responses_total{status="200"} 1`)
	testkit.Contains(t, p.scrape(endpoint, p.signing(admin)), "200 OK", "sandpit_launches_total 1\n")
	testkit.Contains(t, p.scrape(endpoint, p.signing(limited)), "403 Forbidden")
	testkit.Contains(t, p.scrape(endpoint, p.signing(aws.Credentials{AccessKeyID: admin.AccessKeyID, SecretAccessKey: "wrong"})), "403 Forbidden")
	testkit.Contains(t, p.scrape(endpoint, bearing("")), "401 Unauthorized")
	testkit.Contains(t, p.scrape(endpoint, func(*http.Request) {}), "401 Unauthorized")

	// The next server has the same alarm, and finds it still breached.
	testkit.Check(t, server.Interrupt())
	testkit.WriteTree(t, p.Dir, map[string]string{"token": "from-file\n"})
	server, endpoint = serve("--metrics-token-file", "token")
	if !fleet.StandsIn() { // which remembers that it has announced it
		testkit.Check(t, server.Await(p.ctx, "msg=alarm", 1))
	}
	testkit.Eventually(t, "the alarm is breached", func() bool {
		return strings.Contains(p.scrape(endpoint, bearing("from-file")), `sandpit_alarm_state{filter="bad",state="ALARM"} 1`)
	})
	testkit.Contains(t, p.scrape(endpoint, bearing("from-variable")), "401 Unauthorized")

	p.run("remove", "--endpoint", endpoint)
	testkit.Eventually(t, "the image's metrics go", func() bool { return p.scrape(endpoint, bearing("from-file")) == "200 OK\n" })
}
