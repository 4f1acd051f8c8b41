package build_test

import (
	"bytes"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/testkit"
)

const (
	proxyPassword = "open-sesame"
	// withFetch starts a Dockerfile whose steps can download.
	withFetch = withShell + "COPY fetch /fetch\nCOPY roots /etc/ssl/certs/ca-certificates.crt\n"
)

var proxyToken = base64.StdEncoding.EncodeToString([]byte("ann:" + proxyPassword))

// strictProxy is the only way to example.com and the names below it, which nothing here can resolve.
// Like Squid, it wants a password, opens tunnels only to some ports, and quotes the request when it refuses.
type strictProxy struct {
	address string
	secure  *httptest.Server

	mu    sync.Mutex
	asked []string
}

// newProxiedProject returns a project whose builder has the proxy in its environment.
func newProxiedProject(t *testing.T) (*project, *strictProxy) {
	p := newProject(t)
	proxy := &strictProxy{secure: httptest.NewTLSServer(http.HandlerFunc(describeRequest))}
	t.Cleanup(proxy.secure.Close)
	proxy.address = fmt.Sprint("127.0.0.1:", serve(t, "127.0.0.1", proxy.ServeHTTP))
	proxy.use(t, "ann:"+proxyPassword+"@"+proxy.address)
	p.write(map[string]string{"roots": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: proxy.secure.Certificate().Raw}))})
	t.Setenv("SSL_CERT_FILE", p.path("roots"))
	testkit.GoBuild(t, "./testdata/fetch", p.path("fetch"))
	return p, proxy
}

func (*strictProxy) use(t *testing.T, authority string) {
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"} {
		t.Setenv(name, "http://"+authority)
	}
}

func describeRequest(w http.ResponseWriter, r *http.Request) {
	fmt.Fprint(w, r.Host, r.URL.Path, r.Header.Get("X-Key"))
	if r.TLS != nil {
		fmt.Fprint(w, r.Header.Get("Proxy-Authorization"))
	}
}

func (p *strictProxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	p.asked = append(p.asked, r.Method+" "+r.RequestURI)
	p.mu.Unlock()
	refuse := func(status int) { http.Error(w, fmt.Sprint("Refused: ", r.Header), status) }
	switch isTunnel := r.Method == http.MethodConnect; {
	case r.Header.Get("Proxy-Authorization") != "Basic "+proxyToken:
		refuse(http.StatusProxyAuthRequired)
	case strings.HasPrefix(r.Host, "blocked."):
		refuse(http.StatusForbidden)
	case isTunnel && r.URL.Port() == "443":
		p.tunnel(w)
	case isTunnel && r.URL.Port() == "22": // whose server speaks first, and so soon that it shares the proxy's packet
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\nSSH-2.0")
			conn.Close()
		}
	case isTunnel, !r.URL.IsAbs():
		refuse(http.StatusForbidden)
	case r.URL.Path == "/missing":
		http.NotFound(w, r)
	case r.URL.Path == "/moved":
		http.Redirect(w, r, r.URL.Query().Get("to"), http.StatusFound)
	default:
		describeRequest(w, r)
	}
}

func (p *strictProxy) tunnel(w http.ResponseWriter) {
	client, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer client.Close()
	server, err := net.Dial("tcp", p.secure.Listener.Addr().String())
	if err != nil {
		return
	}
	fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		_, _ = io.Copy(server, client)
		server.Close()
	}()
	_, _ = io.Copy(client, server)
}

func (p *strictProxy) wantNeverAskedFor(t *testing.T, hosts ...string) {
	t.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, request := range p.asked {
		request, _, _ = strings.Cut(request, "?")
		if slices.ContainsFunc(hosts, func(host string) bool { return strings.Contains(request, host) }) {
			t.Errorf("the proxy was sent %s", request)
		}
	}
}

// fetching returns a step that saves each URL under the name after it.
func fetching(urlsAndFiles ...string) (steps string) {
	for pair := range slices.Chunk(urlsAndFiles, 2) {
		steps += fmt.Sprintf("RUN [\"/fetch\", %q, %q]\n", pair[0], pair[1])
	}
	return steps
}

// wantNoProxyPassword searches the latest build's progress and disk, and the whole cache.
func (p *project) wantNoProxyPassword(more ...string) {
	p.t.Helper()
	search := func(where string, content []byte) {
		if bytes.Contains(content, []byte(proxyPassword)) || bytes.Contains(content, []byte(proxyToken)) {
			p.t.Errorf("the proxy's password is in %s", where)
		}
	}
	search("the output", []byte(fmt.Sprint(p.progress, more)))
	for _, root := range []string{p.builder.Dir, filepath.Dir(p.request.Disk)} {
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				content, _ := os.ReadFile(path) // without root, some belong to other ids
				search(path, content)
			}
			return nil
		})
	}
}

func TestStepsBehindAProxy(t *testing.T) {
	p, proxy := newProxiedProject(t)
	const exemptIP = "203.0.113.7"
	testkit.AddRemoteAddress(t, exemptIP)
	exempt := fmt.Sprint("http://", exemptIP, ":", serve(t, exemptIP, greet), "/")
	t.Setenv("NO_PROXY", "other.example,"+exemptIP)
	hostPort := serve(t, "127.0.0.1", greet)
	host := fmt.Sprint("http://", egress.HostName, ":", hostPort, "/")
	p.request.Network.HostPorts = []uint16{hostPort}
	p.request.Spec.Args = map[string]string{"http_proxy": os.Getenv("http_proxy"), "HTTPS_PROXY": proxy.address} // as for Docker

	dockerfile, want := withFetch, map[string]string{"ssh": "SSH-2.0"}
	for i, c := range [][2]string{
		{"http://example.com/plain", "example.com/plain"},
		{"http://example.com:8080/port", "example.com:8080/port"},
		{"http://203.0.113.8/address", "203.0.113.8/address"},
		{"https://example.com/secure", "example.com/secure"},
		{"http://example.com/moved?to=https://www.example.com/there", "www.example.com/there"},
		{exempt, "hello"},
		{host, "hello"},
	} {
		run, add := fmt.Sprint("run", i), fmt.Sprint("add", i)
		dockerfile += fetching(c[0], run) + "ADD " + c[0] + " /" + add + "\n"
		want[run], want[add] = c[1], c[1]
	}
	dockerfile += fetching("tcp://example.com:22", "ssh", "env:", "environment") + "RUN random /random\n"
	first := p.build(dockerfile)
	first.wantFiles(want)
	if environment := fmt.Sprint(first.read("environment"), first.image); strings.Contains(strings.ToLower(environment), "proxy") {
		t.Errorf("the step or the image knows of the proxy: %s", environment)
	}
	proxy.wantNeverAskedFor(t, exemptIP, egress.HostName)
	p.wantNoProxyPassword()

	proxy.use(t, "ann:"+proxyPassword+"@"+strings.Replace(proxy.address, "127.0.0.1", "localhost", 1))
	p.request.Spec.Args = nil
	if p.build(dockerfile).read("random") != first.read("random") {
		t.Error("a change of the proxy ran the steps again")
	}
}

func TestRulesHoldBehindAProxy(t *testing.T) {
	p, proxy := newProxiedProject(t)
	p.fail(withFetch+fetching("http://10.7.0.1/", "page"), "exit code 1", "it is a private address")
	p.fail(withFetch+"ADD http://example.com/moved?to=http://10.7.0.1/ /page", "it is a private address")
	p.fail(withFetch+"ADD https://wiki.corp/ /page", "it is not a public name")

	secrets := []rules.Secret{{Host: "api.example.com", Header: "X-Key", Value: "+key"}}
	p.request.Egress = rules.Grant{
		Rules:     rules.Rules{Restricted: true, Allow: []string{"example.com"}, Secrets: secrets},
		Authority: testkit.Must(testkit.Must(egress.MakeAuthorityKey(filepath.Join(t.TempDir(), "key")))(t).Authority(secrets))(t),
	}
	p.build(withFetch + fetching("http://example.com/a", "a", "https://example.com/b", "b", "https://api.example.com/c", "c", "http://api.example.com/d", "d") +
		"ADD https://api.example.com/e /e",
	).wantFiles(map[string]string{"a": "example.com/a", "b": "example.com/b", "c": "api.example.com/c+key", "d": "api.example.com/d", "e": "api.example.com/e+key"})

	p.fail(withFetch+fetching("https://www.example.com/", "page"), "exit code 1", "add www.example.com to egress.allow")
	p.fail(withFetch+fetching("http://203.0.113.8/", "page"), "exit code 1", "add 203.0.113.8/32 to egress.allow")
	p.fail(withFetch+"ADD https://www.example.com/ /page", "add www.example.com to egress.allow")
	p.fail(withFetch+"ADD http://example.com/moved?to=http://www.example.com/ /page", "add www.example.com to egress.allow")
	proxy.wantNeverAskedFor(t, "10.7.0.1", "wiki.corp", "www.example.com", "203.0.113.8")
}

func TestAProxysRefusalNamesIt(t *testing.T) {
	p, proxy := newProxiedProject(t)
	wantFailure := func(url string, parts ...string) {
		t.Helper()
		for _, step := range []string{fetching(url, "page"), "ADD " + url + " /page"} {
			p.prepare(withFetch + step)
			_, err := p.builder.Build(t.Context(), p.request)
			wantText(t, fmt.Sprint(err), parts...)
			p.wantNoProxyPassword(fmt.Sprint(err))
			if strings.Contains(fmt.Sprint(err), "COPY it instead") {
				t.Errorf("the rules are blamed for the proxy's failure: %v", err)
			}
		}
	}
	named := "the proxy at " + proxy.address
	wantFailure("http://blocked.example.com/", "blocked.example.com:80", named+" answered 403 Forbidden", "NO_PROXY")
	wantFailure("https://example.com:8443/", "example.com:8443", named+" answered 403 Forbidden", "NO_PROXY")
	p.fail(withFetch+"ADD http://example.com/missing /page", "ADD's URL answered with status 404", "Check the URL")
	p.fail("FROM blocked.example.com/app:1", "cannot be pulled", named+" answered 403 Forbidden")

	proxy.use(t, "bob:"+proxyPassword+"@"+proxy.address)
	wantFailure("https://example.com/", named+" answered 407", "check the user and password in HTTPS_PROXY")
	proxy.use(t, proxy.address)
	wantFailure("http://example.com/", named+" answered 407", "put user:password@ before the host in HTTP_PROXY")
	proxy.use(t, "ann:"+proxyPassword+"@127.0.0.1:1")
	wantFailure("http://example.com/", "the proxy at 127.0.0.1:1 cannot be reached")
	proxy.use(t, "ann:"+proxyPassword+"/@"+proxy.address)
	wantFailure("https://example.com/", "HTTPS_PROXY is not a proxy's URL")
}
