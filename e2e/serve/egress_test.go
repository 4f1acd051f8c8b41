//go:build linux

package serve

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	sdk "github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/fleet"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

// remoteServer returns the path at which the app fetches from a new server.
func remoteServer(t *testing.T, ip string) string {
	testkit.AddRemoteAddress(t, ip)
	l := testkit.Must(net.Listen("tcp", ip+":0"))(t)
	t.Cleanup(func() { l.Close() })
	go func() {
		_ = http.Serve(l, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "got through") }))
	}()
	return "/fetch?url=http://" + l.Addr().String()
}

func TestMicroVMsOutlastANarrowerPermit(t *testing.T) {
	s := newSite(t, sandbox("app", "egress: { allow: [10.9.0.0/16] }"))
	kept, withdrawn := remoteServer(t, "10.9.0.1"), remoteServer(t, "10.9.1.1")
	connect := func() *client.Client { return testkit.Must(client.New(s.settings(s.admin), s.endpoint))(t) }
	s.serve("--permit-egress", "10.9.0.0/16")
	s.exit(0, "deploy")
	vm := testkit.Must(connect().Run(s.ctx, &sdk.RunMicrovmInput{ImageIdentifier: new(imageARNs + "shop-app-dev")}))(t)
	testkit.Contains(t, testkit.Must(harness.Get(s.ctx, vm, withdrawn))(t), "got through")

	testkit.Check(t, s.server.Cmd.Process.Kill())
	_, s.server = s.server.Wait(), nil
	s.serve("--permit-egress", "10.9.0.0/24")
	vm = testkit.Must(connect().Find(s.ctx, vm.ID))(t)
	testkit.Contains(t, testkit.Must(harness.Get(s.ctx, vm, kept))(t), "got through")
	lacks(t, testkit.Must(harness.Get(s.ctx, vm, withdrawn))(t), "got through")
	testkit.Contains(t, s.server.Stderr.String(), "is refused some of the addresses")
	testkit.Eventually(t, "the refusal is logged", func() bool {
		return strings.Contains(s.exit(0, "logs --sandbox app"), "no --permit-egress 10.9.1.1/32")
	})
}

func TestEgressTravelsWithTheSandbox(t *testing.T) {
	const secret = "swordfish-1234"
	rules := func(cidr string) string {
		return sandbox("app", "egress: { allow: ["+cidr+", api.example.com], secrets: [{ host: api.example.com, header: X-Key, value: "+secret+" }] }")
	}
	s := newSite(t, rules("10.9.0.0/16"))
	const invoke = "invoke --sandbox app --path "
	allowed, other := invoke+remoteServer(t, "10.9.0.1"), invoke+remoteServer(t, "10.9.0.2")

	s.serve("--permit-egress", "10.9.0.0/24")
	testkit.Contains(t, s.exit(1, "deploy"), "10.9.0.0/16", "--permit-egress")
	s.configure(rules("10.9.0.1/32"))
	said := s.exit(0, "deploy") + s.exit(0, "info --json") + s.server.Stderr.String()

	s.serve("--permit-egress", "10.9.0.0/24")
	testkit.Contains(t, s.exit(0, allowed), "got through")
	lacks(t, s.exit(0, other), "got through")
	testkit.Contains(t, s.exit(0, "deploy"), "No changes")
	lacks(t, said+s.exit(0, "logs --sandbox app"), secret)
	if control, leaks := s.filesWith("shop-app-dev", "records.db"), s.filesWith(secret, ""); len(control) == 0 || len(leaks) > 0 {
		t.Errorf("the image's name is in %s, and the secret in %s", control, leaks)
	}

	packaging := []string{"package", "--bucket", "zips", "--base-image-version", "3"}
	refusal, _ := s.developer.Command(s.ctx, packaging...).CombinedOutput()
	testkit.Contains(t, string(refusal), "Error: AWS cannot enforce", "--accept-unenforced-egress")
	testkit.Check(t, s.developer.Command(s.ctx, append(packaging, "--accept-unenforced-egress")...).Run())
	for _, path := range testkit.Must(filepath.Glob(filepath.Join(s.developer.Dir, ".serverless", "*.json")))(t) {
		lacks(t, string(testkit.Must(os.ReadFile(path))(t)), secret)
	}

	if fleet.StandsIn() { // whose key is in its database
		return
	}
	// With its rules lost, a MicroVM that runs on can reach nothing.
	connect := func() *client.Client { return testkit.Must(client.New(s.settings(s.admin), s.endpoint))(t) }
	vm := testkit.Must(connect().Run(s.ctx, &sdk.RunMicrovmInput{ImageIdentifier: new(imageARNs + "shop-app-dev")}))(t)
	fetch := strings.TrimPrefix(allowed, invoke)
	testkit.Contains(t, testkit.Must(harness.Get(s.ctx, vm, fetch))(t), "got through")
	testkit.Check(t, s.server.Cmd.Process.Kill())
	_, s.server = s.server.Wait(), nil
	testkit.Check(t, os.Remove(filepath.Join(s.operator.Home, "serve", "gvisor", "secrets.key")))
	s.serve("--permit-egress", "10.9.0.0/24", "--accept-loss", "secrets.key")
	vm = testkit.Must(connect().Find(s.ctx, vm.ID))(t)
	testkit.Contains(t, testkit.Must(harness.Get(s.ctx, vm, fetch))(t), "refused")
}
