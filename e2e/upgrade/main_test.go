//go:build linux

// Package upgrade has the last release fill a state directory, and today's programs take it over.
package upgrade

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
	"github.com/sandpit/sandpit/internal/testkit/probe"
	"github.com/sandpit/sandpit/internal/testkit/testrun"
)

// releaseVariable names the folder of the last release's programs.
const releaseVariable = "SANDPIT_TEST_RELEASE"

const (
	// The tests have a network of their own.
	port     = "9100"
	endpoint = "http://127.0.0.1:" + port
	// The operator permits both of these servers, and the sandbox's rules allow the first.
	allowed, forbidden = "10.9.0.1", "10.9.0.2"

	service = `service: shop
provider: { name: aws }
sandboxes:
  app:
    artifact: ./app
    minimumMemory: 512
    hooks: { port: 8080, ready: true, run: &patient { timeout: 30 }, suspend: *patient, resume: *patient }
    egress: { allow: [` + allowed + `] }
`
	dockerfile = `FROM scratch
COPY --chmod=755 busybox /bin/
RUN ["/bin/busybox", "--install", "-s", "/bin"]
COPY app /app
CMD ["/app"]
`
)

func TestMain(m *testing.M) { os.Exit(testkit.Isolate(m)) }

// site is one service and one state directory, with the commands of both releases.
type site struct {
	t          *testing.T
	old, today testrun.CLI
	client     *client.Client
}

// forEachRuntime gives test a new site for each runtime that has snapshots.
func forEachRuntime(t *testing.T, test func(s *site, runtime string)) {
	release := os.Getenv(releaseVariable)
	if _, err := os.Stat(filepath.Join(release, "sandpit")); release == "" || err != nil || os.Getuid() != 0 {
		testkit.Skip(t, "it needs root, and the last release: run .ci/last-release DIR, and set "+releaseVariable+" to DIR/bin")
	}
	app := testkit.WriteTree(t, t.TempDir(), map[string]string{"Dockerfile": dockerfile, "busybox": string(testkit.Busybox(t))})
	testkit.GoBuild(t, probe.Package, filepath.Join(app, "app"))
	serveAt(t, allowed)
	serveAt(t, forbidden)

	for _, runtime := range []string{"gvisor", "vm"} {
		t.Run(runtime, func(t *testing.T) {
			today := testrun.NewCLI(t)
			if runtime == "vm" {
				today.Env = []string{testrun.NeedVM(t)}
			}
			testkit.WriteTree(t, today.Dir, map[string]string{"serverless.yml": service})
			testkit.Check(t, os.CopyFS(filepath.Join(today.Dir, "app"), os.DirFS(app)))
			t.Cleanup(func() {
				for _, pid := range today.Guests() {
					t.Errorf("the guest with process id %d was left running", pid)
					_ = syscall.Kill(pid, syscall.SIGKILL) // it may have ended
				}
			})
			old := today
			old.Programs = release
			test(&site{t, old, today, testkit.Must(client.NewLocal(endpoint))(t)}, runtime)
		})
	}
}

// serveAt starts a server that passes for another machine.
func serveAt(t *testing.T, ip string) {
	testkit.AddRemoteAddress(t, ip)
	listener := testkit.Must(net.Listen("tcp", ip+":8000"))(t)
	t.Cleanup(func() { listener.Close() })
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "got through") }))
	}()
}

func (s *site) get(id, path string) (string, error) {
	s.t.Helper()
	return harness.Get(s.t.Context(), testkit.Must(s.client.Find(s.t.Context(), id))(s.t), path)
}

func (s *site) state(id string) (state probe.State) {
	s.t.Helper()
	testkit.Check(s.t, json.Unmarshal([]byte(testkit.Must(s.get(id, "/state"))(s.t)), &state))
	return state
}

// checkEgress tries the sandbox's rules from within a MicroVM.
func (s *site) checkEgress(id string) {
	s.t.Helper()
	testkit.Contains(s.t, testkit.Must(s.get(id, "/fetch?url=http://"+allowed+":8000"))(s.t), "got through")
	_, err := s.get(id, "/fetch?url=http://"+forbidden+":8000")
	testkit.Contains(s.t, fmt.Sprint(err), "502", "refused")
}
