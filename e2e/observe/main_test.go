//go:build linux

// Package observe tests one observability block under the built `dev` and `serve`.
package observe

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/fleet"
	"github.com/sandpit/sandpit/internal/testkit/harness"
	"github.com/sandpit/sandpit/internal/testkit/testrun"
)

func TestMain(m *testing.M) {
	build.Init()
	fleet.StandIn(onAFleet)
	os.Exit(testkit.Isolate(m))
}

// project is a service whose app prints "asked for PATH" at each request.
type project struct {
	harness.Project
	t   *testing.T
	ctx context.Context
}

func newProject(t *testing.T, pattern string, threshold int) *project {
	scratch, ctx := testrun.NewProject(t, testkit.Module+"/e2e/serve/testdata/app", "")
	p := &project{scratch, t, ctx}
	p.configure(pattern, threshold)
	return p
}

func (p *project) configure(pattern string, threshold int) {
	testkit.WriteTree(p.t, p.Dir, map[string]string{"serverless.yml": fmt.Sprintf(`
service: shop
provider: { name: aws }
sandboxes:
  app:
    artifact: ./app
    egress: { allow: [allowed.test] }
    observability:
      metrics: { filters: { bad: '%s' } }
      alarms: { thresholds: { bad: { threshold: %d, period: 600 } } }
`, pattern, threshold)})
}

func (p *project) start(args ...string) *harness.Process {
	return testrun.Start(p.t, p.Command(p.ctx, args...))
}

// run returns the stdout of a command that must succeed.
func (p *project) run(args ...string) string {
	p.t.Helper()
	process := p.start(args...)
	testkit.Check(p.t, process.Wait())
	return process.Stdout.String()
}

// scrape returns the status and the body of /metrics, less the labels that every sample has.
func (p *project) scrape(endpoint string, prepare func(*http.Request)) string {
	request := testkit.Must(http.NewRequestWithContext(p.ctx, http.MethodGet, endpoint+"/metrics", nil))(p.t)
	prepare(request)
	response := testkit.Must(http.DefaultClient.Do(request))(p.t)
	defer response.Body.Close()
	const image, region = `image="shop-app-dev"`, `region="us-east-1"`
	body := string(testkit.Must(io.ReadAll(response.Body))(p.t))
	return response.Status + "\n" + strings.NewReplacer("{"+image+","+region+"}", "", ","+image+","+region, "", image+","+region+",", "").Replace(body)
}

func bearing(token string) func(*http.Request) {
	return func(r *http.Request) { r.Header.Set("Authorization", "Bearer "+token) }
}
