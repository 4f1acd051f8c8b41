//go:build linux

// Package agents tests fork, save and mcp with the built programs and real guests, and the OpenAPI file against them.
package agents

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/client"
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
  app:
    artifact: ./app
    minimumMemory: 512
    hooks: { port: 8080, ready: true, run: true, suspend: true, resume: true }
`

func TestMain(m *testing.M) {
	build.Init()
	fleet.StandIn(onAFleet)
	os.Exit(testkit.Isolate(m))
}

// project is a service whose image has the probe as its app, /tool, and nothing else.
type project struct {
	harness.Project
	ctx context.Context
	// fleet is the endpoint of one that has taken dev's place, or empty.
	fleet string
}

func newProject(t *testing.T, config string) *project {
	p := &project{}
	p.Project, p.ctx = testrun.NewProject(t, probe.Package, config)
	testkit.GoBuild(t, testkit.Module+"/e2e/agents/testdata/tool", filepath.Join(p.Dir, "app", "tool"))
	testkit.WriteTree(t, p.Dir, map[string]string{"app/Dockerfile": harness.ScratchDockerfile + "COPY tool /tool\n"})
	return p
}

func (p *project) start(t *testing.T, args ...string) *harness.Process {
	return testrun.Start(t, p.Command(p.ctx, args...))
}

// server is a dev or a serve.
type server struct {
	*project
	process  *harness.Process
	endpoint string
	client   *client.Client
}

func (p *project) dev(t *testing.T, args ...string) server {
	if fleet.StandsIn() {
		return p.fleetAsDev(t)
	}
	process := p.start(t, append([]string{"dev", "--port", "0", "--spares", "0"}, args...)...)
	endpoint := testkit.Must(process.AwaitReady(p.ctx))(t)
	return server{p, process, endpoint, testkit.Must(client.NewLocal(endpoint))(t)}
}

func freeAddress(t *testing.T) string {
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer listener.Close()
	return listener.Addr().String()
}

// serve signs with the key in the environment, if there is one.
func (p *project) serve(t *testing.T, address string, args ...string) server {
	process := p.start(t, append([]string{"serve", "--listen", address, "--domain", "vm.test", "--spares", "0", "--terminate-on-stop", "--accept-no-limits", "--log-format", "json"}, args...)...)
	testkit.Check(t, process.Await(p.ctx, `"msg":"ready"`, 1))
	return server{p, process, "http://" + address, testkit.Must(client.Connect(p.ctx, "http://"+address))(t)}
}

// run wants a command to end with the code, and returns its stdout, trimmed, and its stderr.
func (p *project) run(t *testing.T, code int, args ...string) (stdout, stderr string) {
	t.Helper()
	process := testkit.Must(harness.Start(p.Command(p.ctx, args...)))(t)
	if err := process.Wait(); process.Cmd.ProcessState.ExitCode() != code {
		t.Fatalf("sandpit %s ended with %v, want exit code %d:\n%s", args, err, code, process.Stderr.String())
	}
	return strings.TrimSpace(process.Stdout.String()), process.Stderr.String()
}

func (s server) launch(t *testing.T, launch client.Launch) *client.MicroVM {
	t.Helper()
	if s.fleet != "" && launch.Sandbox != "" {
		launch.Service = "shop"
	}
	vm := testkit.Must(s.client.Launch(s.ctx, launch))(t)
	t.Cleanup(func() { vm.Close() })
	return vm
}

func (s server) find(t *testing.T, id string) *client.MicroVM {
	t.Helper()
	vm := testkit.Must(s.client.Find(s.ctx, id))(t)
	t.Cleanup(func() { vm.Close() })
	return vm
}

func (s server) suspend(t *testing.T, vm *client.MicroVM) {
	t.Helper()
	testkit.Check(t, errors.Join(vm.Suspend(s.ctx), vm.Await(s.ctx, client.Suspended)))
}

func (s server) terminate(t *testing.T, vm *client.MicroVM) {
	t.Helper()
	testkit.Check(t, errors.Join(vm.Terminate(s.ctx), vm.Await(s.ctx, client.Terminated)))
}

// living returns the ids of the MicroVMs that have not ended.
func (s server) living(t *testing.T) (ids []string) {
	for _, item := range testkit.Must(s.client.List(s.ctx, ""))(t) {
		if item.State != client.Terminated {
			ids = append(ids, *item.MicrovmId)
		}
	}
	return ids
}

func appOf(t *testing.T, vm *client.MicroVM) testkit.App {
	return testkit.App{T: t, Client: vm.HTTPClient()}
}

func write(t *testing.T, vm *client.MicroVM, path, content string) {
	t.Helper()
	appOf(t, vm).Must(http.MethodPut, "/file?path="+path, content)
}

func read(t *testing.T, vm *client.MicroVM, path string) string {
	t.Helper()
	_, content := appOf(t, vm).Do(http.MethodGet, "/file?path="+path, "")
	return content
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}
