//go:build linux

// Package e2b runs E2B's own SDKs against dev and serve, with the project that `sandpit init e2b` writes.
// They dial E2B's hosts if a variable is missing, so these tests have a network with no route out.
package e2b

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/bases"
	"github.com/sandpit/sandpit/internal/testkit/fleet"
	"github.com/sandpit/sandpit/internal/testkit/harness"
	"github.com/sandpit/sandpit/internal/testkit/testrun"
)

const (
	domain = "sandpit.test"
	// timeout guards against a hang, and measures nothing.
	timeout = 8 * time.Minute
)

func TestMain(m *testing.M) {
	fleet.StandIn(onAFleet)
	os.Exit(testkit.Isolate(m))
}

// site is a running dev or serve that has the example's templates.
type site struct {
	testrun.CLI
	mirror *bases.Registry
	server *harness.Process
	// args start the server, and variables aim an SDK at it.
	args, variables []string
}

func newSite(t *testing.T) *site {
	s := &site{CLI: testrun.NewCLI(t), mirror: bases.NewRegistry(t)}
	path := []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
	s.mirror.Add("docker/library/node:24-bookworm-slim", path, bases.Interpreter.Layer(t))
	s.Dir = filepath.Join(s.Dir, "shop")
	testkit.Check(t, os.Mkdir(s.Dir, 0o755))
	s.Run("init", "e2b")
	return s
}

var variable = regexp.MustCompile(`E2B_\w+=\S+`)

func startDev(t *testing.T) *site {
	s := newSite(t)
	s.args = []string{"dev", "--port", "9100", "--registry-mirror", s.mirror.Address}
	s.start()
	s.variables = append(variable.FindAllString(s.server.Stderr.String(), -1), "SERVER=dev")
	return s
}

// startServe has TLS, a domain and public ports.
func startServe(t *testing.T) *site {
	s := newSite(t)
	cert, key := filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	testkit.WriteCertificate(t, cert, key, "*."+domain)
	admin := strings.Fields(s.Run("keys", "create", "admin"))
	s.Env = append(admin, "AWS_CA_BUNDLE="+cert)
	s.args = []string{
		"serve", "--listen", "127.0.0.1:9200", "--domain", domain, "--tls-cert", cert, "--tls-key", key,
		"--registry-mirror", s.mirror.Address, "--accept-no-limits", "--e2b-public-ports", "--terminate-on-stop",
	}
	s.start()
	s.Run("deploy")
	s.variables = []string{"E2B_API_URL=" + s.Endpoint, "E2B_SANDBOX_URL=" + s.Endpoint, "E2B_DOMAIN=" + domain + ":9200", "NODE_EXTRA_CA_CERTS=" + cert, "SERVER=serve"}
	return s
}

func (s *site) start() { s.server, s.Endpoint = s.Start(s.args...) }

// node runs a script in dir, with the packages of the old or the new SDK. A script can run sandpit too, as $SANDPIT.
func (s *site) node(t *testing.T, sdk, dir string, env []string, args ...string) string {
	t.Helper()
	node, modules := testkit.E2B(t, sdk)
	link := filepath.Join(dir, "node_modules")
	_ = os.Remove(link) // an earlier script's
	testkit.Check(t, os.Symlink(modules, link))
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	sandpit := s.Command(ctx)
	cmd := exec.CommandContext(ctx, node, args...)
	cmd.Dir, cmd.WaitDelay = dir, time.Second
	cmd.Env = slices.Concat(sandpit.Env, s.variables, env,
		[]string{"SDK=" + sdk, "SANDPIT=" + sandpit.Path, "PROJECT=" + s.Dir, "ENDPOINT=" + s.Endpoint, "MIRROR=" + s.mirror.Address})
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Errorf("node %s: %v\n%s", strings.Join(args, " "), err, output)
	}
	return string(output)
}
