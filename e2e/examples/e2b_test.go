//go:build linux

package examples

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/bases"
)

func TestE2BExample(t *testing.T) {
	testkit.NeedGuests(t)
	registry := bases.NewRegistry(t)
	registry.Add("docker/library/node:24-bookworm-slim", []string{"PATH=/opt/node/bin:/usr/local/bin:/usr/sbin:/usr/bin"},
		bases.Interpreter.Layer(t), newerNode(t))
	p := newProject(t, "e2b")
	_, api := p.dev("--registry-mirror", registry.Address)
	c := testkit.Must(client.NewLocal(api))(t)

	t.Run("base", func(t *testing.T) {
		// The wheel needs no network, and pip still has to be let past PEP 668.
		const script = `
			id -un; id -u; pwd; echo $HOME; sudo id -un
			for program in git curl node npm python python3; do $program --version >/dev/null; done
			cd /tmp; pip install -q --no-index --ignore-installed /usr/share/python-wheels/setuptools-*.whl
			python -c 'import setuptools; print(setuptools.__file__.split("/lib/")[0])'`
		same(t, launch(t, c, client.Launch{Sandbox: "base"}).shell(script), "user\n1000\n/home/user\n/home/user\nroot\n/home/user/.local\n")
	})
	for name, test := range map[string]func(*testing.T, *interpreter){
		"warm": testWarm, "output": testOutput, "results": testResults, "errors": testErrors, "requests": testRequests,
		"contexts": testContexts, "turns": testTurns, "interrupts": testInterrupts, "deaths": testDeaths,
		"variables": testVariables, "clones": testClones, "installs": testInstalls, "bash": testBash, "node": testNode,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, launch(t, c, client.Launch{Sandbox: "code-interpreter-v1", Env: []string{"KEPT=launch", "DROPPED=launch"}}))
		})
	}
}

// newerNode returns a Node that can run TypeScript, as the real base's can and Debian's cannot.
func newerNode(t *testing.T) v1.Layer {
	node, _ := testkit.E2B(t, "new")
	root, layer := filepath.Dir(filepath.Dir(node)), newLayer(t)
	layer.roots = map[string]string{root: "/opt/node"}
	layer.copy(root, "bin/node")
	libraries := testkit.Must(exec.CommandContext(t.Context(), "ldd", node).Output())(t)
	for _, library := range regexp.MustCompile(`\.\./(lib/\S+)`).FindAllSubmatch(libraries, -1) {
		layer.copy(root, string(library[1]))
	}
	return layer.finish()
}

func same[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// interpreter is a MicroVM of the example.
type interpreter struct {
	*client.MicroVM
	t      *testing.T
	client *client.Client
	http   *http.Client
}

func launch(t *testing.T, c *client.Client, launch client.Launch) *interpreter {
	t.Helper()
	return newInterpreter(t, c, testkit.Must(c.Launch(t.Context(), launch))(t))
}

func newInterpreter(t *testing.T, c *client.Client, vm *client.MicroVM) *interpreter {
	t.Cleanup(func() { testkit.Check(t, vm.Close()) })
	return &interpreter{vm, t, c, &http.Client{Transport: vm.Transport(49999), Timeout: timeout / 12}}
}

// shell runs a script beside the server, and returns its stdout.
func (in *interpreter) shell(script string) string {
	in.t.Helper()
	var stdout, stderr strings.Builder
	result, err := in.Exec(in.t.Context(), client.Command{Args: []string{"bash", "-ec", script}, Stdout: &stdout, Stderr: &stderr})
	if err != nil || result.ExitCode != 0 {
		in.t.Fatalf("%s\nended with %d, %v: %s", script, result.ExitCode, err, &stderr)
	}
	return stdout.String()
}

func (in *interpreter) send(ctx context.Context, method, path string, body io.Reader) *http.Response {
	in.t.Helper()
	request := testkit.Must(http.NewRequestWithContext(ctx, method, "http://interpreter"+path, body))(in.t)
	response := testkit.Must(in.http.Do(request))(in.t) //nolint:bodyclose // closed below
	in.t.Cleanup(func() { response.Body.Close() })
	return response
}

// call returns the body of a reply that has the status.
func (in *interpreter) call(status int, method, path, body string) string {
	in.t.Helper()
	response := in.send(in.t.Context(), method, path, strings.NewReader(body))
	defer response.Body.Close()
	reply := string(testkit.Must(io.ReadAll(response.Body))(in.t))
	if response.StatusCode != status {
		in.t.Fatalf("%s %s gave %d, want %d: %s", method, path, response.StatusCode, status, reply)
	}
	return reply
}

type codeContext struct{ ID, Language, Cwd string }

func (in *interpreter) create(body string) (created codeContext) {
	in.t.Helper()
	testkit.Check(in.t, json.Unmarshal([]byte(in.call(200, "POST", "/contexts", body)), &created))
	return created
}

func (in *interpreter) contexts() (all []codeContext) {
	in.t.Helper()
	testkit.Check(in.t, json.Unmarshal([]byte(in.call(200, "GET", "/contexts", "")), &all))
	return all
}
