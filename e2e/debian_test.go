//go:build linux

package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/bases"
)

// serveDebian starts a registry that has Debian, with Python and Node, as library/debian:12. It returns its address.
func serveDebian(t *testing.T) string {
	t.Helper()
	mirror := bases.NewRegistry(t)
	mirror.Add("library/debian:12", nil, bases.Debian.Layer(t))
	return mirror.Address
}

func TestPythonAndNodeOnDebian(t *testing.T) {
	mirror := serveDebian(t)
	newService := func(t *testing.T) *project {
		p := newProject(t, `sandboxes:
  python: { artifact: ./python, hooks: { port: 8080, ready: true, run: &patient { timeout: 30 }, suspend: *patient, resume: *patient } }
  node: { artifact: ./node }
`)
		testkit.Check(t, os.CopyFS(p.Dir, os.DirFS("testdata/debian")))
		p.Env = []string{"SANDPIT_REGISTRY_MIRROR=" + mirror}
		return p
	}
	t.Run("root", func(t *testing.T) { interpretedApps(t, newService(t)) })
	t.Run("range of ids", func(t *testing.T) {
		p := newService(t)
		p.runAs(idWithRange(t))
		interpretedApps(t, p)
	})
	t.Run("single id", func(t *testing.T) {
		p := newService(t)
		p.runAs(idWithoutRange)
		testkit.Contains(t, p.fail("dev", "--port", "0", "--sandbox", "node"), "uidmap")
	})
}

func interpretedApps(t *testing.T, p *project) {
	type reply struct {
		StartID, Random, Built string
		Requests, Lines, UID   int
	}
	ask := func(vm *microVM) (r reply) {
		testkit.Check(t, json.Unmarshal([]byte(vm.Must(http.MethodGet, "/", "")), &r))
		return r
	}
	dev := p.dev("--spares", "1")
	for sandbox, uid := range map[string]int{"python": 1500, "node": 0} {
		a, b := dev.launch(sandbox), dev.launch(sandbox)
		first, other := ask(a), ask(b)
		if first.StartID != other.StartID || first.Random == other.Random || other.Lines != 1 || first.UID != uid || first.Built != "by a RUN step\n" {
			t.Errorf("%s:\n%+v\n%+v", sandbox, first, other)
		}
		a.suspend()
		a.await(types.MicrovmStateSuspended)
		a.resume()
		if resumed := ask(a); resumed.Requests != 2 || resumed.Lines != 2 {
			t.Errorf("%s after a resume: %+v", sandbox, resumed)
		}
	}
}
