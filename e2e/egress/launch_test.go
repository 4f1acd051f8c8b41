//go:build linux

package egress

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/probe"
)

func (s server) launchWith(launch client.Launch) guest {
	s.t.Helper()
	return guest{s, testkit.Must(s.Client.Launch(s.ctx, launch))(s.t)}
}

// commandGets fetches a URL from a new process.
func (g guest) commandGets(url, want string) {
	g.t.Helper()
	testkit.Must(g.vm.Exec(g.ctx, client.Command{Args: []string{"/app", url, "/fetched"}}))(g.t)
	g.gets(probe.Call{Read: "/fetched"}, want)
}

func secretOf(host string, length int) client.Secret {
	return client.Secret{Host: host, Header: "Authorization", Value: strings.Repeat("k", length)}
}

func TestALaunchNarrowsItsImagesRules(t *testing.T) {
	n := newNetwork(t, map[string]string{"api.example": public, "own.example": public, "pkg.example": public, "other.example": public, "forged.example": public})
	p := newProject(n, sandbox("{allow: [pkg.example, own.example, other.example], "+secrets+"}", "environment: {START_URL: 'https://api.example', MARK: findable-8d41c0}"))
	p.write(".env", "TOKEN="+token)
	dev := p.dev()

	for entry, own := range map[string]client.Egress{"evil.example": {Allow: []string{"evil.example"}}, "far.example": {Secrets: []client.Secret{secretOf("far.example", 1)}}} {
		_, err := dev.Client.Launch(dev.ctx, client.Launch{Sandbox: "app", Egress: &own})
		testkit.Contains(t, fmt.Sprint(err), "do not allow "+entry)
	}

	ownSecret := secretOf("own.example", 33)
	g := dev.launchWith(client.Launch{Sandbox: "app", Egress: &client.Egress{Allow: []string{"pkg.example"}, Secrets: []client.Secret{ownSecret, secretOf("api.example", 5)}}})
	isNarrowed := func(g guest) {
		t.Helper()
		g.gets(get("https://pkg.example"), hello)
		g.gets(get("https://api.example"), "200 key of 5.") // with the roots that the app loaded before its snapshot
		g.commandGets("https://own.example", "200 key of 33.")
		g.commandGets("https://api.example", "200 key of 5.")
		g.isRefused(get("https://other.example"), "refused a lookup of other.example")
		g.isRefused(get("https://forged.example"), "refused a lookup of forged.example") // which only the image's secret had opened
	}
	isNarrowed(g)
	g.getsNewGateway()
	isNarrowed(g)
	isNarrowed(guest{dev, testkit.Must(g.vm.Fork(g.ctx, client.Fork{}))(t)[0]})
	dev.showsNowhere(ownSecret.Value, "findable-8d41c0")

	saved := dev.launchWith(client.Launch{Image: testkit.Must(g.vm.Save(g.ctx, "saved"))(t).ARN})
	saved.commandGets("https://own.example", hello)
	saved.commandGets("https://api.example", "200 "+withSecret)
	if bundle := saved.call(probe.Call{Read: "/etc/ssl/certs/ca-certificates.crt"}); bundle != n.rootPEM {
		t.Errorf("the saved image trusts:\n%s", bundle)
	}
}

func TestALaunchsSecretInAnImageWithNone(t *testing.T) {
	n := newNetwork(t, map[string]string{"own.example": public, "other.example": public})
	dev := newProject(n, sandbox("~")).dev()
	g := dev.launchWith(client.Launch{Sandbox: "app", Egress: &client.Egress{Secrets: []client.Secret{secretOf("own.example", 7)}}})
	g.commandGets("https://own.example", "200 key of 7.")
	g.gets(get("https://own.example"), "200 key of 7.") // the app first reads the system's roots now
	g.gets(get("https://other.example"), hello)

	closed := dev.launchWith(client.Launch{Sandbox: "app", Egress: &client.Egress{None: true}})
	closed.isRefused(get("https://other.example"), "egress is none")
}
