package ingress

import (
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/hostname"
)

// Visit is one request to a port that has a host name of its own. Unlike the endpoint's, it may come from a browser,
// and its host name may be a secret.
type Visit struct {
	Port uint16
	// Scheme and Host are those that the visitor used.
	Scheme, Host string
	// Failed answers a request that did not reach the app, and returns the status. With portClosed, the MicroVM runs.
	Failed func(w http.ResponseWriter, portClosed bool) (status int)
}

// Site serves one MicroVM's ports to visitors whom its caller has let in. It keeps connections to the app.
type Site struct{ endpoint *endpoint }

func (p Proxy) Site(vm *engine.Handle) Site { return Site{p.newEndpoint(vm)} }

func (s Site) Serve(w http.ResponseWriter, r *http.Request, v Visit) {
	s.endpoint.serve(w, r, uuid.NewString(), access{port: v.Port, visit: &v})
}

// adaptRequest keeps Host and Origin as they are, so that the app's own URLs and checks agree with the browser.
func (v *Visit) adaptRequest(header http.Header) {
	for name := range header { // an app trusts these from the loopback, and any visitor can send them
		if name == "Forwarded" || name == "X-Real-Ip" || strings.HasPrefix(name, "X-Forwarded-") {
			delete(header, name)
		}
	}
	header.Set("X-Forwarded-Host", v.Host)
	header.Set("X-Forwarded-Proto", v.Scheme)
}

func (v *Visit) adaptResponse(header http.Header) {
	// The usual default tells other sites the origin. Under no-referrer, the app's own forms would come with "Origin: null".
	if header.Get("Referrer-Policy") != "no-referrer" {
		header.Set("Referrer-Policy", "same-origin")
	}
	header.Set("Origin-Agent-Cluster", "?1") // rules out document.domain
	header.Set("X-Robots-Tag", "noindex")
	for i, cookie := range header["Set-Cookie"] {
		header["Set-Cookie"][i] = withoutDomain(cookie)
	}
	if location, err := url.Parse(header.Get("Location")); err == nil && v.isOwn(location) {
		location.Scheme, location.Host = v.Scheme, v.Host
		header.Set("Location", location.String())
	}
}

// isOwn recognises the address that an app gives itself when it knows nothing of the link, or of its scheme.
func (v *Visit) isOwn(location *url.URL) bool {
	local := hostname.IsLoopback(location.Host) || location.Hostname() == "0.0.0.0"
	return strings.EqualFold(location.Host, v.Host) || local && location.Port() == strconv.Itoa(int(v.Port))
}

// withoutDomain keeps a cookie to the host that set it.
func withoutDomain(cookie string) string {
	parts := strings.Split(cookie, ";")
	attributes := slices.DeleteFunc(parts[1:], func(attribute string) bool {
		name, _, _ := strings.Cut(attribute, "=")
		return strings.EqualFold(strings.TrimSpace(name), "domain")
	})
	return strings.Join(parts[:1+len(attributes)], ";")
}
