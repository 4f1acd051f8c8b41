//go:build linux

package egress

import (
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/probe"
)

const hello = "200 key of 0."

func sandbox(egress string, more ...string) string {
	return "service: shop\nprovider: {name: aws}\nsandboxes:\n  app:\n    artifact: ./app\n    minimumMemory: 512\n    egress: " + strings.Join(append([]string{egress}, more...), "\n    ") + "\n"
}

func TestDefaultNetworkAndThenNone(t *testing.T) {
	n := newNetwork(t, map[string]string{"open.example": public, "inside.example": private, "loop.example": "127.0.0.1", "six.example": "::1"})
	dev := newProject(n, sandbox("~")).dev("--allow-host", "80")
	g := dev.launch("app")
	g.gets(get("https://open.example"), hello)
	g.gets(get("http://"+public), hello)
	g.gets(get("http://"+egress.HostName), hello)
	g.gets(probe.Call{Lookup: "open.example", Text: true}, "text")

	g.isRefused(get("http://"+private), private+":80: it is a private address; add "+private+"/32 to egress.allow")
	g.isRefused(get("http://inside.example"), "it is a private address")
	g.isRefused(get("http://"+own), "it is this machine")
	g.isRefused(get("http://"+linkLocal), "it is a link-local address")
	g.isRefused(get("https://"+egress.HostName), "--allow-host 443")
	g.isRefused(probe.Call{URL: "udp://" + public + ":53", Send: "x"}, "refused a datagram to "+public+":53")
	n.rebind("open.example", private)
	g.isRefused(get("http://open.example"), "it is a private address")
	for _, host := range []string{"loop.example", "six.example", "[::1]", "[::ffff:" + private + "]", "[fd00::1]", "[2001:db8::1]"} {
		g.gets(get("http://"+host), "error: ")
	}
	reached := n.matching("connection")
	if len(reached) != 3 || !strings.Contains(reached[0]+reached[2], "127.0.0.1:80") || len(n.matching("connection "+public)) != 2 {
		t.Errorf("the servers saw %q", reached)
	}

	n.rebind("late.example", otherPublic)
	dev.write("serverless.yml", sandbox("none"))
	dev.printed("↻ rebuilt in ", 1)
	closed := dev.launch("app")
	closed.isRefused(get("http://late.example"), "refused a lookup of late.example: the sandbox's egress is none; add late.example")
	closed.isRefused(probe.Call{Lookup: "late.example", Text: true}, "refused a lookup of late.example")
	closed.isRefused(get("http://"+otherPublic), "add "+otherPublic+"/32")
	closed.isRefused(get("http://"+egress.HostName), "add "+egress.HostName)
	n.saw("late.example")
	n.saw(otherPublic)
	g.gets(get("http://late.example"), hello)
}

func TestAllow(t *testing.T) {
	n := newNetwork(t, map[string]string{
		"pkg.example": public, "a.cdn.example": public, "evil.example": public, "cdn.example": public,
		"moving.example": public, "db.example": private, "inside.cdn.example": own, "meta.cdn.example": linkLocal, "loop.cdn.example": "127.0.0.1",
	})
	n.serveLines(public+":22", "SSH-2.0\n")
	n.serveLines(public+":6379", "")
	g := newProject(n, sandbox(`{allow: [pkg.example, "*.cdn.example", moving.example, db.example, 10.1.0.0/16]}`,
		"environment: {START_URL: 'http://before-snapshot.evil.example'}")).dev().launch("app")
	g.printed("start-up  sandpit: refused a lookup of before-snapshot.evil.example", 1)

	for _, address := range []string{"http://pkg.example", "https://pkg.example", "https://a.cdn.example", "http://moving.example", "http://db.example", "http://" + private} {
		g.gets(get(address), hello)
		g.gets(probe.Call{URL: address, HTTP2: true}, hello)
	}
	g.gets(get("tcp://pkg.example:22"), "SSH-2.0")
	g.gets(probe.Call{URL: "tcp://a.cdn.example:6379", Send: "GET key\n"}, "GET", "key")
	g.gets(get("tcp://pkg.example:23"), "error: dial tcp") // nothing listens there
	g.gets(probe.Call{Lookup: "pkg.example", Text: true}, "text")

	// DNS carries nothing out.
	g.isRefused(get("http://evil.example"), "refused a lookup of evil.example: it is not in the sandbox's egress rules; add evil.example to egress.allow")
	g.isRefused(probe.Call{Lookup: "pkg.example.evil.example", Text: true}, "refused a lookup of pkg.example.evil.example")
	g.isRefused(get("http://cdn.example"), "refused a lookup of cdn.example")

	// A name is no use at another address, nor its address for another name.
	for _, scheme := range []string{"http", "https"} {
		g.isRefused(probe.Call{URL: scheme + "://pkg.example", Via: otherPublic}, "add "+otherPublic+"/32")
		g.isRefused(probe.Call{URL: scheme + "://evil.example", Via: public}, "add "+public+"/32")
	}
	for _, via := range []string{"pkg.example", "a.cdn.example"} {
		g.isRefused(probe.Call{URL: "https://evil.example", Via: via}, "refused a connection to evil.example:443")
		g.isRefused(probe.Call{URL: "https://" + public, Via: via}, "TLS that names its server")
		for _, h2 := range []bool{false, true} {
			g.gets(probe.Call{URL: "http://" + via, HTTP2: h2, Hosts: []string{via, "evil.example", via}}, hello, "403 sandpit: refused a request to evil.example:80", hello)
		}
	}
	g.isRefused(probe.Call{URL: "tcp://pkg.example:80", Send: "GET /\r\nHost: evil.example\r\n\r\n"}, "allows only HTTP")
	g.gets(probe.Call{URL: "http://pkg.example", Header: http.Header{"Connection": {"Upgrade"}, "Upgrade": {"h2c"}}}, hello)

	// A name opens nothing private, even if it once was public.
	g.isRefused(get("http://inside.cdn.example"), "inside.cdn.example at "+own+":80: it is this machine; add "+own+"/32")
	g.isRefused(get("http://meta.cdn.example"), "link-local")
	g.isRefused(get("http://loop.cdn.example"), "at 127.0.0.1:80: it is this machine")
	cached := g.call(probe.Call{Lookup: "moving.example"})
	n.rebind("moving.example", own)
	g.isRefused(probe.Call{URL: "http://moving.example", Via: cached}, "moving.example at "+own)

	// Answers that the guest has cached hold for its next gateway, and open no more there.
	exact, matched := g.call(probe.Call{Lookup: "pkg.example"}), g.call(probe.Call{Lookup: "a.cdn.example"})
	g.getsNewGateway()
	g.gets(get("tcp://"+exact+":22"), "SSH-2.0")
	g.gets(probe.Call{URL: "https://a.cdn.example", Via: matched}, hello)
	g.gets(probe.Call{URL: "http://a.cdn.example", Via: matched}, hello)
	g.isRefused(probe.Call{URL: "https://evil.example", Via: matched}, "refused a connection to evil.example:443")
	g.gets(probe.Call{URL: "http://inside.cdn.example", Via: matched}, "403 ")
	g.isRefused(probe.Call{URL: "tcp://" + matched + ":6379", Send: "x\n"}, "look the name up again")

	n.saw("evil")
	n.saw("connection", "connection "+private+":80", "connection "+public+":443", "connection "+public+":80")
}

func TestTheAPIIsOnlyForTerminatingOneself(t *testing.T) {
	n := newNetwork(t, map[string]string{"loop.example": "127.0.0.1"})
	dev := newProject(n, sandbox("{allow: [127.0.0.0/8, loop.example], selfTerminate: true}", "hooks: {port: 8080, terminate: true}")+
		"  plain: {artifact: ./app, minimumMemory: 512}\n").dev()
	g, neighbour := dev.launch("app"), dev.launch("plain")
	api, err := url.Parse(dev.Endpoint)
	testkit.Check(t, err)
	for _, host := range []string{egress.HostName, "loop.example"} {
		g.gets(get("http://"+host), hello)
		g.isRefused(get("http://"+net.JoinHostPort(host, api.Port())), "it is sandpit's own API")
	}

	const microVMs = rules.APIEndpoint + "/2025-09-09/microvms"
	id := g.vm.ID
	neighbour.isRefused(probe.Call{URL: microVMs + "/" + neighbour.vm.ID, Method: http.MethodDelete}, "link-local")
	g.gets(get(microVMs), "403 ")
	g.gets(get(microVMs+"/"+id), "403 ")
	g.gets(probe.Call{URL: microVMs + "/" + id + "/suspend", Method: http.MethodPost}, "403 ")
	if reply := g.call(probe.Call{Terminate: neighbour.vm.ID}); !strings.Contains(reply, "AccessDeniedException") {
		t.Errorf("terminating another gave %q", reply)
	}
	go func() { // its reply may be cut short
		_, _ = (&http.Client{Transport: g.vm.Transport(8080)}).Post("/", "", strings.NewReader(`{"Terminate": "`+id+`"}`)) //nolint:bodyclose // it is empty
	}()
	testkit.Check(t, g.vm.Await(g.ctx, types.MicrovmStateTerminated))
	dev.printed("✕ TerminateMicrovm", 1)
	neighbour.gets(get("http://"+public), hello)
}

func TestDockerNeedsTheRiskAccepted(t *testing.T) {
	host := testkit.Docker(t)
	p := newProject(newNetwork(t, nil), sandbox("none"))
	p.Env = append(p.Env, "DOCKER_HOST="+host)
	output, err := p.command("dev", "--port", "0", "--runtime", "docker").CombinedOutput()
	if err == nil || !strings.Contains(string(output), "--accept-unenforced-egress") {
		t.Errorf("dev ended with %v:\n%s", err, output)
	}
	p.dev("--runtime", "docker", "--accept-unenforced-egress").printed("are not enforced", 1)
}
