//go:build linux

// Package fleet breaks gateways, workers, the database and the bucket, and checks what becomes of real guests.
// Every address is that of a server which the test has started, inside a network namespace with no route out.
package fleet

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/sandpit/sandpit/e2e/fleet/history"
	"github.com/sandpit/sandpit/e2e/fleet/ledger"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/fixture"
	"github.com/sandpit/sandpit/internal/testkit/fleet"
	"github.com/sandpit/sandpit/internal/testkit/harness"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	// timeout guards against a hang, and measures nothing.
	timeout      = 2 * time.Minute
	pollInterval = 100 * time.Millisecond
	region       = "us-east-1"
	config       = `service: shop
provider: { name: aws }
sandboxes:
  app:
    artifact: ./app
    minimumMemory: 512
    environment: { WITNESS: "%s" }
    hooks: { port: 8080, ready: { timeout: 600 }, run: { timeout: 60 }, suspend: { timeout: 60 }, resume: { timeout: 60 } }
`
)

var image = arn.Image(region, "shop-app-dev")

func TestMain(m *testing.M) {
	build.Init()
	_ = flag.Set("test.parallel", "8") // these tests mostly wait, so they need no core each
	os.Exit(testkit.Isolate(m))
}

// ledgerProgram is built beside the test program, where `go test` removes it.
var ledgerProgram = sync.OnceValues(func() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	return self + ".ledger", fixture.BuildStatic(ledger.Package, self+".ledger")
})

// site is a fleet with a relay on each path that a test may break, and a service whose app is the ledger.
type site struct {
	*fleet.Fleet
	t        *testing.T
	key      aws.Credentials
	project  harness.Project
	witness  *witness
	bucket   *relay
	gateways []*gateway
	workers  []*worker
}

// worker has a relay for the gateways' calls, and one to each gateway.
type worker struct {
	*fleet.Member
	in  *relay
	out relays
}

func newSite(t *testing.T, gateways int, gatewayFlags ...string) *site {
	s := &site{Fleet: fleet.New(t), t: t, witness: newWitness(t)}
	s.bucket = newRelay(t, strings.TrimPrefix(s.Bucket.Endpoint, "http://"))
	s.key = testkit.Must(s.NewKey(s.soon(), "admin"))(t)
	s.watchOwners()
	for range gateways {
		s.addGateway(gatewayFlags...)
	}

	s.project = s.Caller(harness.Project{Programs: s.Programs, Dir: t.TempDir(), Home: filepath.Join(t.TempDir(), "state")}, s.key)
	testkit.WriteTree(t, s.project.Dir, map[string]string{"serverless.yml": fmt.Sprintf(config, s.witness.url), "app/Dockerfile": harness.ScratchDockerfile})
	program := testkit.Must(os.ReadFile(testkit.Must(ledgerProgram())(t)))(t)
	testkit.Check(t, os.WriteFile(filepath.Join(s.project.Dir, "app", "app"), program, 0o755))
	return s
}

// soon is the context of one step.
func (s *site) soon() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	s.t.Cleanup(cancel)
	return ctx
}

func (s *site) start(members ...*fleet.Member) {
	s.t.Helper()
	testkit.Check(s.t, fleet.Start(s.soon(), members...))
}

func (s *site) addWorker(flags ...string) *worker {
	s.t.Helper()
	w := &worker{Member: s.NewWorker()}
	w.in = newRelay(s.t, w.Listen)
	w.Flags = append([]string{"--spares", "0", "--advertise", w.in.address}, flags...)
	for _, g := range s.gateways {
		out := newRelay(s.t, g.FleetListen)
		w.out, w.Gateways = append(w.out, out), append(w.Gateways, out.address)
	}
	s.workers = append(s.workers, w)
	s.start(w.Member)
	return w
}

var joinedLine = regexp.MustCompile(`joined the fleet.* worker=(\w+) .*cpuFeatures=(\S*)`)

// joined returns its id and its processor's features, as of its last start.
func (w *worker) joined() (id string, features []string) {
	lines := joinedLine.FindAllStringSubmatch(w.Log(), -1)
	last := lines[len(lines)-1]
	return last[1], strings.Split(last[2], ",")
}

func (w *worker) id() string {
	id, _ := w.joined()
	return id
}

func (w *worker) paths() relays { return append(relays{w.in}, w.out...) }

func (s *site) beginDeploy(g *gateway, flags ...string) *harness.Process {
	s.t.Helper()
	return testkit.Must(harness.Start(s.project.Command(s.soon(), append([]string{"deploy", "--endpoint", g.URL()}, flags...)...)))(s.t)
}

func (s *site) deploy(flags ...string) {
	s.t.Helper()
	if deploy := s.beginDeploy(s.gateways[0], flags...); deploy.Wait() != nil {
		s.t.Fatalf("the deploy failed:\n%s", deploy.Stderr.String())
	}
}

func (s *site) awaitLog(m *fleet.Member, text string, times int) {
	s.t.Helper()
	s.until(fmt.Sprintf("%s says %q", m.Name, text), func() bool { return strings.Count(m.Log(), text) >= times })
}

func (s *site) awaitNoGuests(w *worker) {
	s.t.Helper()
	s.until(w.Name+" has no guest", func() bool { return len(w.Guests()) == 0 })
}

func (s *site) until(what string, happened func() bool) {
	s.t.Helper()
	s.eventually(what, func(context.Context) error {
		if !happened() {
			return errors.New("it has not happened")
		}
		return nil
	})
}

// wantNoneRanTwice checks all that the guests have told.
func (s *site) wantNoneRanTwice() {
	s.t.Helper()
	for _, broken := range (history.History{Chains: s.witness.heard()}).Check() {
		s.t.Error(broken)
	}
}

// eventually repeats try until it succeeds, and ends the test with its last error if it never does.
func (s *site) eventually(what string, try func(context.Context) error) {
	s.t.Helper()
	ctx := s.soon()
	for err := try(ctx); err != nil; {
		if !bounded.Sleep(ctx, pollInterval) {
			s.t.Fatalf("gave up waiting until %s: %v", what, err)
		}
		err = try(ctx)
	}
}
