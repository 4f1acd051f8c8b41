//go:build linux

package dashboard

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/bases"
)

func TestDev(t *testing.T) {
	t.Parallel()
	browser := needBrowser(t)
	p := newProject(t, config)
	dev, err := p.start("dev", "--port", "0")
	testkit.Check(t, err)
	browser.run(p, "dev.cjs", struct{ Address string }{dev.dashboard}, steps{"stop": dev.stop})

	if launches := strings.Count(dev.Stderr.String(), "→ RunMicrovm"); launches != 1 {
		t.Errorf("%d MicroVMs were launched, want only the one that the dashboard's own page asked for", launches)
	}
}

const plain = "  plain: { artifact: ./app }\n"

// runUnderDev runs a script that may restart dev.
func runUnderDev(p project, script string) {
	browser := needBrowser(p.t)
	dev := testkit.Must(p.start("dev", "--port", "0"))(p.t)
	browser.run(p, script, struct{ Address string }{dev.dashboard}, steps{"restart": func() (_ string, err error) {
		if err = dev.Interrupt(); err == nil {
			dev, err = p.start("dev", "--port", dev.endpoint[strings.LastIndex(dev.endpoint, ":")+1:])
		}
		return dev.dashboard, err
	}})
}

func TestEditsAndBuilds(t *testing.T) {
	t.Parallel()
	needBrowser(t)
	runUnderDev(newProject(t, config), "builds.cjs")
}

func TestCountsAndAlarms(t *testing.T) {
	t.Parallel()
	needBrowser(t)
	runUnderDev(newProject(t, config+plain), "counts.cjs")
}

func TestTerminalAndFiles(t *testing.T) {
	t.Parallel()
	needBrowser(t)
	debian := testkit.Must(os.ReadFile(bases.Debian.Path(t)))(t)
	p := newProject(t, config)
	testkit.WriteTree(t, filepath.Join(p.Dir, "app"), map[string]string{
		"debian.tar.gz": string(debian),
		"Dockerfile":    "FROM scratch\nADD debian.tar.gz /\nENV PATH=/usr/bin:/bin\nCOPY app /app\nWORKDIR /tmp\nUSER nobody\nCMD [\"/app\"]\n",
	})
	runUnderDev(p, "workspace.cjs")
}

type key struct {
	ID     string `json:"accessKeyId"`
	Secret string `json:"secretAccessKey"`
}

func (p project) newKey(args ...string) (k key) {
	printed, err := p.Command(p.ctx, append([]string{"keys", "create", "--json"}, args...)...).Output()
	testkit.Check(p.t, err)
	testkit.Check(p.t, json.Unmarshal(printed, &k))
	return k
}

// serve starts a server, and makes its operator's key that of the project's commands.
func (p *project) serve(address string, admin key) (server, error) {
	p.Env = []string{"AWS_ACCESS_KEY_ID=" + admin.ID, "AWS_SECRET_ACCESS_KEY=" + admin.Secret}
	return p.start("serve", "--listen", address, "--max-lifetime", "72h", "--terminate-on-stop", "--accept-no-limits")
}

func (s server) audited(t *testing.T, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if !regexp.MustCompile(line).MatchString(s.Stderr.String()) {
			t.Errorf("the audit has no line like %s", line)
		}
	}
}

func TestServe(t *testing.T) {
	t.Parallel()
	browser := needBrowser(t)
	p := newProject(t, config+plain)
	admin, limited := p.newKey("admin"), p.newKey("intern", "--image", "shop-plain-dev")
	first := testkit.Must(p.serve("127.0.0.1:0", admin))(t)

	browser.run(p, "serve.cjs", struct {
		Address        string
		Admin, Limited key
	}{first.dashboard, admin, limited}, steps{
		"stop": first.stop,
		"start": func() (string, error) {
			_, err := p.serve(strings.TrimPrefix(first.endpoint, "http://"), admin)
			return "", err
		},
	})

	first.audited(t,
		`key=admin .*from=127\.0\.0\.1:\d+ operation=RunMicrovm .*outcome=ok`,
		`key=intern .*operation=CreateMicrovmAuthToken .*outcome=ok`,
		`key=intern .*operation=RunMicrovm .*outcome=AccessDeniedException`,
		`key=intern .*operation=TerminateMicrovm .*outcome=ResourceNotFoundException`)
	if strings.Contains(first.Stderr.String(), admin.Secret) {
		t.Error("the log has a key's secret")
	}
}

func TestTenantsAndManyMicroVMs(t *testing.T) {
	t.Parallel()
	browser := needBrowser(t)
	p := newProject(t, "service: shop\nprovider: { name: aws }\nsandboxes:\n"+plain)
	admin, tenant := p.newKey("admin"), p.newKey("acme", "--max-microvms", "2", "--max-saves", "5")
	serve := testkit.Must(p.serve("127.0.0.1:0", admin))(t)
	browser.run(p, "tenants.cjs", struct {
		Address       string
		Admin, Tenant key
	}{serve.dashboard, admin, tenant}, nil)

	serve.audited(t,
		`key=acme .*operation=ListDirectory .*outcome=ok`,
		`key=acme .*operation=Exec .*outcome=ResourceNotFoundException`,
		`key=admin .*operation=ForkMicrovm .*outcome=ok`)
	if ended := strings.Count(serve.Stderr.String(), "operation=TerminateMicrovm"); ended != 60 {
		t.Errorf("the audit has %d terminations, want one for each of the 60 forks", ended)
	}
}
