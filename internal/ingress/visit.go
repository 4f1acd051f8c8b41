package ingress

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/util/hostname"
)

// visit is one request to a preview link. Unlike the endpoint's, it comes from a browser, and its host name is a secret.
type visit struct {
	link *link
	// allowed ends when the link does.
	allowed      context.Context
	scheme, host string
}

// adaptRequest keeps Host and Origin as they are, so that the app's own URLs and checks agree with the browser.
func (v *visit) adaptRequest(header http.Header) {
	for name := range header { // an app trusts these from the loopback, and any visitor can send them
		if name == "Forwarded" || name == "X-Real-Ip" || strings.HasPrefix(name, "X-Forwarded-") {
			delete(header, name)
		}
	}
	header.Set("X-Forwarded-Host", v.host)
	header.Set("X-Forwarded-Proto", v.scheme)
}

func (v *visit) adaptResponse(header http.Header) {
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
		location.Scheme, location.Host = v.scheme, v.host
		header.Set("Location", location.String())
	}
}

// isOwn recognises the address that an app gives itself when it knows nothing of the link, or of its scheme.
func (v *visit) isOwn(location *url.URL) bool {
	local := hostname.IsLoopback(location.Host) || location.Hostname() == "0.0.0.0"
	return strings.EqualFold(location.Host, v.host) || local && location.Port() == strconv.Itoa(int(v.link.Port))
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

// explain gives words to a failure to reach the app, since a person reads it.
func (v *visit) explain(why refusal) refusal {
	switch {
	case !time.Now().Before(v.link.ExpiresAt):
		return linkExpired
	case v.allowed.Err() != nil, hasEnded(v.link.endpoint.vm):
		return linkNotFound
	case why.code == AppConnectFailed:
		why.message = fmt.Sprintf("Nothing answered on port %d of the MicroVM. Start a web server there, and load this page again.\n", v.link.Port)
	default:
		why.message = "The MicroVM is suspended, and did not resume by itself. Resume it, and load this page again.\n"
	}
	return why
}
