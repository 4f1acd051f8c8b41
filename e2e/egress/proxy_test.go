//go:build linux

package egress

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit/probe"
)

// serveProxy starts a proxy for which every name leads to the public server, and which opens tunnels only to port 443.
func (n *network) serveProxy() (url string) {
	listener := n.listen("127.0.0.1:0")
	forward := &httputil.ReverseProxy{Transport: &http.Transport{DisableKeepAlives: true}, Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Host = public }}
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			n.record("proxy %s %s", r.Method, r.Host)
			switch {
			case r.Method != http.MethodConnect:
				forward.ServeHTTP(w, r)
			case r.URL.Port() == "443":
				tunnel(w, public+":443")
			default:
				w.WriteHeader(http.StatusForbidden)
			}
		}))
	}()
	return "http://" + listener.Addr().String()
}

func tunnel(w http.ResponseWriter, address string) {
	server, err := net.Dial("tcp", address)
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	defer server.Close()
	client, _, _ := http.NewResponseController(w).Hijack()
	defer client.Close()
	fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		_, _ = io.Copy(server, client)
		server.Close()
	}()
	_, _ = io.Copy(client, server)
}

func TestAMicroVMBehindAProxy(t *testing.T) {
	n := newNetwork(t, map[string]string{"near.example": otherPublic, "git.example": public, "inside.example": private, "link.example": linkLocal})
	n.serveLines(public+":22", "SSH-2.0\n")
	p, proxy := newProject(n, sandbox("~")), n.serveProxy()
	p.Env = append(p.Env, "http_proxy="+proxy, "https_proxy="+proxy, "no_proxy=near.example")
	dev := p.dev()
	g := dev.launch("app")

	for _, url := range []string{"http://far.example", "https://far.example", "http://near.example", "https://near.example"} {
		g.gets(get(url), hello)
	}
	g.gets(probe.Call{URL: "tcp://git.example:22"}, "SSH-2.0") // directly, once the proxy has refused
	g.isRefused(probe.Call{URL: "tcp://far.example:6379", Send: "PING\n"}, "far.example:6379: the proxy at 127.0.0.1:")
	g.isRefused(get("http://inside.example"), "it is a private address")
	g.isRefused(get("https://link.example"), "it is a link-local address")
	for _, host := range []string{private, "inside.example", linkLocal, "link.example"} {
		g.gets(probe.Call{URL: "http://far.example", Hosts: []string{host}}, "403 sandpit: refused")
	}

	cached := g.call(probe.Call{Lookup: "far.example"})
	g.getsNewGateway()
	g.gets(probe.Call{URL: "https://far.example", Via: cached}, hello)

	dev.write("serverless.yml", sandbox("{allow: [far.example]}"))
	dev.printed("↻ rebuilt in ", 1)
	ruled := dev.launch("app")
	ruled.gets(probe.Call{URL: "http://far.example", Hosts: []string{"far.example", "other.example"}}, hello, "403 sandpit: refused")
	ruled.isRefused(probe.Call{URL: "https://other.example", Via: "far.example"}, "add other.example to egress.allow")

	n.saw("proxy ", "proxy CONNECT far.example:443", "proxy CONNECT far.example:6379", "proxy CONNECT git.example:22", "proxy GET far.example")
	n.saw(private)
	n.saw(linkLocal)
}
