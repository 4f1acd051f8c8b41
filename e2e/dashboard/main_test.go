//go:build linux

// Package dashboard tests the web dashboard of the built program in Chromium, which the scripts in testdata drive.
package dashboard

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/fleet"
	"github.com/sandpit/sandpit/internal/testkit/harness"
	"github.com/sandpit/sandpit/internal/testkit/probe"
	"github.com/sandpit/sandpit/internal/testkit/testrun"
)

const config = `service: shop
provider: { name: aws }
sandboxes:
  agent:
    artifact: ./app
    environment: { HOOK_PORT: "9000" }
    hooks: { port: 9000, run: true, suspend: true, resume: true }
    egress: { allow: [allowed.test] }
    observability:
      metrics:
        filters: { errors: ERROR }
      alarms:
        notify: arn:aws:sns:us-east-1:111122223333:on-call
        thresholds:
          errors: { threshold: 2, period: 60 }
`

var dashboardLine = regexp.MustCompile(`(?m)^Dashboard +(\S+)`)

func TestMain(m *testing.M) {
	build.Init()
	fleet.StandIn(onAFleet)
	os.Exit(testkit.Isolate(m))
}

type project struct {
	harness.Project
	t   *testing.T
	ctx context.Context
}

func newProject(t *testing.T, config string) project {
	scratch, ctx := testrun.NewProject(t, probe.Package, config)
	return project{scratch, t, ctx}
}

type server struct {
	*harness.Process
	endpoint, dashboard string
}

// start may be called by a step, and so does not end the test.
func (p project) start(args ...string) (s server, err error) {
	if s.Process, err = harness.Start(p.Command(p.ctx, append(args, "--spares", "0")...)); err != nil {
		return s, err
	}
	p.t.Cleanup(func() {
		_ = s.Interrupt() // other tests see to how it ends
		if p.t.Failed() {
			p.t.Log(s.Stderr.String())
		}
	})
	if s.endpoint, err = s.AwaitReady(p.ctx); err != nil {
		return s, err
	}
	match := dashboardLine.FindStringSubmatch(s.Stderr.String())
	if match == nil {
		return s, fmt.Errorf("sandpit %s printed no line that starts with Dashboard", args[0])
	}
	s.dashboard = match[1]
	return s, nil
}

// browser has what it takes to run a script.
type browser struct{ chromium, modules string }

func needBrowser(t *testing.T) browser {
	chromium, err := exec.LookPath("chromium")
	if _, nodeErr := exec.LookPath("node"); err != nil || nodeErr != nil {
		testkit.Skip(t, "it needs chromium and node on PATH")
	}
	modules := os.Getenv("SANDPIT_TEST_NODE_MODULES")
	if _, err := os.Stat(filepath.Join(modules, "playwright-core")); err != nil {
		testkit.Skip(t, "it needs playwright-core in SANDPIT_TEST_NODE_MODULES, which .ci/run installs")
	}
	return browser{chromium, modules}
}

// steps are what a script can have the test do, by name. The script gets the text that a step returns.
type steps map[string]func() (string, error)

func (s server) stop() (string, error) { return "", s.Interrupt() }

// setting is what kit.cjs needs to run sandpit, and to edit its project.
type setting struct {
	Chromium, OtherOrigin, Program, Dir string
	Env                                 []string
	Given                               any
}

// run gives the script its values, and a second origin on the dashboard's own site, as a guest's endpoint is.
func (b browser) run(p project, script string, values any, asked steps) {
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if step := asked[r.URL.Query().Get("step")]; step == nil {
			fmt.Fprint(w, "<!doctype html><title>Another origin</title><body>")
		} else if text, err := step(); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		} else {
			fmt.Fprint(w, text)
		}
	}))
	defer other.Close()
	sandpit := p.Command(p.ctx)
	given, err := json.Marshal(setting{b.chromium, other.URL, sandpit.Path, p.Dir, sandpit.Env, values})
	testkit.Check(p.t, err)
	cmd := exec.CommandContext(p.ctx, "node", filepath.Join("testdata", script), string(given))
	cmd.Env = append(os.Environ(), "NODE_PATH="+b.modules)
	if output, err := cmd.CombinedOutput(); err != nil {
		p.t.Fatalf("%s: %v\n%s", script, err, output)
	}
}
