//go:build linux

package runtimetest

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/testkit"
)

// server answers "hello" and counts its connections.
type server struct {
	port        uint16
	connections atomic.Int32
}

func serve(t *testing.T, ip string) *server {
	t.Helper()
	listener, err := net.Listen("tcp", ip+":0")
	testkit.Check(t, err)
	s := &server{port: netip.MustParseAddrPort(listener.Addr().String()).Port()}
	web := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				s.connections.Add(1)
			}
		},
	}
	go func() { _ = web.Serve(listener) }()
	t.Cleanup(func() { web.Close() })
	return s
}

func (s *server) fetchPath(host string) string {
	return fmt.Sprintf("/fetch?url=http://%s:%d/", host, s.port)
}

// testNetwork has a real server behind every address, inside the test's own
// network namespace, so a refusal can only be the gateway's.
func testNetwork(t *testing.T, factory Factory, spec runtime.Spec) {
	const public, ownPublic, private, linkLocal = "203.0.113.7", "203.0.113.8", "10.1.2.3", "169.254.7.7"
	for _, ip := range []string{public, private, linkLocal} {
		testkit.AddRemoteAddress(t, ip)
	}
	testkit.AddAddress(t, ownPublic)
	testkit.ServeNames(t, map[string]string{"open.example": public, "inside.example": private})
	internet, opened := serve(t, public), serve(t, "127.0.0.1")

	rt := factory(t, egress.Policy{HostPorts: []uint16{opened.port}})
	g := restore(t, rt, spec, Start(t, rt, spec).saveAndStop())
	for _, path := range []string{internet.fetchPath(public), internet.fetchPath("open.example"), opened.fetchPath(egress.HostName)} {
		if reply := g.Must(http.MethodGet, path, ""); reply != "hello" {
			t.Errorf("%s: got %q", path, reply)
		}
	}
	if reply := g.Must(http.MethodGet, "/fetch?url=http://169.254.169.254/latest", ""); reply != "metadata at /latest" {
		t.Errorf("the gateway's own metadata service gave %q", reply)
	}
	if _, reply := g.Do(http.MethodGet, internet.fetchPath("absent.example"), ""); !strings.Contains(reply, "no such host") {
		t.Errorf("an unknown name gave %q", reply)
	}

	for _, closed := range []struct{ host, listensOn, reason string }{
		{egress.HostName, "127.0.0.1", "--allow-host"},
		{ownPublic, ownPublic, "this machine"},
		{private, private, "private"},
		{"inside.example", private, "private"},
		{linkLocal, linkLocal, "link-local"},
	} {
		s := serve(t, closed.listensOn)
		_, reply := g.Do(http.MethodGet, s.fetchPath(closed.host), "")
		if !strings.Contains(reply, "connection refused") || s.connections.Load() > 0 {
			t.Errorf("%s: got %q, and the server saw %d connections", closed.host, reply, s.connections.Load())
		}
		g.AwaitLine(runtime.Sandpit, fmt.Sprintf(":%d: it is", s.port))
		if last := g.Lines()[len(g.Lines())-1].Text; !strings.Contains(last, closed.reason) {
			t.Errorf("%s: the log says %q, want %q", closed.host, last, closed.reason)
		}
	}
}

func testConnectionsAreCut(t *testing.T, factory Factory, spec runtime.Spec) {
	host := serve(t, "127.0.0.1")
	rt := factory(t, egress.Policy{HostPorts: []uint16{host.port}})
	g := Start(t, rt, spec)
	outward, inward := fmt.Sprintf("/kept?to=%s:%d", egress.HostName, host.port), "/kept?to=127.0.0.1:8080"
	for _, path := range []string{outward, inward, outward} {
		g.Must(http.MethodGet, path, "")
	}
	if got := host.connections.Load(); got != 1 {
		t.Fatalf("the probe made %d connections, and should have kept one", got)
	}

	g = restore(t, rt, spec, g.saveAndStop())
	if _, reply := g.Do(http.MethodGet, outward, ""); !regexp.MustCompile("broken pipe|connection abort|write: connection reset").MatchString(reply) {
		t.Errorf("after a restore, the outward connection gave %q", reply)
	}
	g.Must(http.MethodGet, inward, "")
}
