package build_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/sandpit/sandpit/internal/testkit"
)

// at serves the registry on another machine's address too, and counts the requests there.
func (r *testRegistry) at(ip string) (host string, requests *atomic.Int32) {
	testkit.AddRemoteAddress(r.t, ip)
	requests = new(atomic.Int32)
	return fmt.Sprint(ip, ":", serve(r.t, ip, func(w http.ResponseWriter, req *http.Request) {
		requests.Add(1)
		if req.URL.Path == "/token" {
			fmt.Fprint(w, `{"token": "granted"}`)
		} else {
			r.Config.Handler.ServeHTTP(w, req)
		}
	})), requests
}

// redirecting returns a registry on loopback that sends on the requests whose path holds part.
func (r *testRegistry) redirecting(part, to string) string {
	return r.front(func(w http.ResponseWriter, req *http.Request) bool {
		if strings.Contains(req.URL.Path, part) {
			http.Redirect(w, req, "http://"+to+req.URL.Path, http.StatusTemporaryRedirect)
		}
		return !strings.Contains(req.URL.Path, part)
	})
}

func portOf(host string) uint16 { return netip.MustParseAddrPort(host).Port() }

func TestAServerPullsOnlyFromWhatItsOperatorNames(t *testing.T) {
	p, r, mirror := newProject(t), newRegistry(t), newRegistry(t)
	name := r.push("app:1", base{content: "private"}.image(t))
	from, allowHost := "FROM "+name, fmt.Sprint("--allow-host ", portOf(r.host))
	p.request.Network.Confined, p.request.Fresh = true, true
	pulled := func() { t.Helper(); p.build(from).wantFiles(map[string]string{"base": "private"}) }

	p.fail(from, "line 1: base image "+name+" cannot be pulled: refused a connection to "+r.host+": it is this machine", allowHost, "docker login")
	p.fail(withShell+"COPY --from="+name+" /base /", "refused a connection", allowHost)
	p.fail(withShell+"RUN --mount=from="+name+",target=/mnt echo", "refused a connection", allowHost)
	p.fail(fmt.Sprint("FROM localhost:", portOf(r.host), "/app:1"), "refused a connection to localhost at", allowHost)
	p.request.Mirror = mirror.host
	p.fail(from, "refused a connection", allowHost)

	p.request.Mirror = r.host
	pulled()
	p.request.Mirror = ""
	storeLogin(t, r.host, "ann:secret")
	pulled()
	configureDocker(t, "{}")
	p.request.Network.HostPorts = []uint16{portOf(r.host)}
	pulled()
}

func TestARegistryCannotSendTheBuilderElsewhere(t *testing.T) {
	p, r := newProject(t), newRegistry(t)
	private, requests := r.at("10.7.0.1")
	p.request.Network.Confined = true

	// Each has its own layer, which no other has left in the cache.
	push := func(way string) (layerDigest string) {
		image := base{content: way}.image(t)
		r.push("app:"+way, image)
		manifest, err := image.Manifest()
		testkit.Check(t, err)
		return manifest.Layers[0].Digest.String()
	}
	push("manifest")
	push("realm")
	registries := map[string]string{
		"manifest": r.redirecting("/manifests/", private),
		"layer":    r.redirecting(push("layer"), private),
		"urls":     r.host,
		"realm": r.front(func(w http.ResponseWriter, req *http.Request) bool {
			if req.Header.Get("Authorization") == "" {
				w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+private+`/token",service="test"`)
				w.WriteHeader(http.StatusUnauthorized)
			}
			return req.Header.Get("Authorization") != ""
		}),
	}
	empty := static.NewLayer(make([]byte, 1024), types.DockerUncompressedLayer)
	digest, err := empty.Digest()
	testkit.Check(t, err)
	linked, err := mutate.Append(base{content: "urls"}.image(t), mutate.Addendum{Layer: empty, URLs: []string{fmt.Sprint("http://", private, "/v2/app/blobs/", digest)}})
	testkit.Check(t, err)
	r.push("app:urls", linked)

	for way, host := range registries {
		from := "FROM " + host + "/app:" + way
		p.request.Network.HostPorts, p.request.Network.Permitted = []uint16{portOf(host)}, nil
		p.fail(from, "refused a connection to "+private+": it is a private address", "--permit-egress 10.7.0.1/32")
		if n := requests.Load(); n != 0 {
			t.Errorf("by its %s, %d requests reached the private address", way, n)
		}
		p.request.Network.Permitted = []netip.Prefix{netip.MustParsePrefix("10.7.0.0/24")}
		if p.build(from).wantFiles(map[string]string{"base": way}); requests.Swap(0) == 0 {
			t.Errorf("its %s does not lead to the private address", way)
		}
	}
}

func TestADeveloperPullsFromAllButLinkLocalAddresses(t *testing.T) {
	p, r := newProject(t), newRegistry(t)
	r.push("app:1", base{content: "private"}.image(t))
	private, _ := r.at("10.7.0.1")
	linkLocal, requests := r.at("169.254.7.7")

	p.fail("FROM "+linkLocal+"/app:1", "link-local")
	p.fail("FROM "+r.redirecting("/", linkLocal)+"/app:1", "link-local")
	if n := requests.Load(); n != 0 {
		t.Errorf("%d requests reached the link-local address", n)
	}
	p.build("FROM " + r.redirecting("/", private) + "/app:1").wantFiles(map[string]string{"base": "private"})
}

func TestPullsThroughAProxy(t *testing.T) {
	p, r := newProject(t), newRegistry(t)
	r.push("app:1", base{content: "proxied"}.image(t))
	// It answers for every host itself, so nothing is sent to those below.
	var requests atomic.Int32
	proxy := r.front(func(http.ResponseWriter, *http.Request) bool { requests.Add(1); return true })
	t.Setenv("HTTP_PROXY", "http://"+proxy)
	t.Setenv("NO_PROXY", "")
	t.Setenv("no_proxy", "")
	p.request.Network.Confined = true
	via := func(host string) string {
		front := r.redirecting("/", host)
		p.request.Network.HostPorts = []uint16{portOf(front)}
		return "FROM " + front + "/app:1"
	}

	p.fail(via("10.7.0.1"), "it is a private address")
	p.fail(via("0xa.7.0.1"), "it is not a public name")
	p.fail("FROM "+proxy+"/app:1", "it is this machine")
	if n := requests.Load(); n != 0 {
		t.Errorf("%d requests reached the proxy", n)
	}
	p.build(via("203.0.113.7")).wantFiles(map[string]string{"base": "proxied"})
	p.build(via("registry.invalid")).wantFiles(map[string]string{"base": "proxied"})
}
