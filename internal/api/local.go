package api

import (
	"net/http"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/util/hostname"
)

var localHosts = []string{"127.0.0.1", "localhost", "::1", "host.docker.internal"}

// LocalOnly keeps web pages away from a handler that checks no signature. A
// page's request carries an Origin or, after DNS rebinding, a foreign Host.
// Besides the loopback's names it answers to hosts.
func LocalOnly(next http.Handler, hosts ...string) http.Handler {
	hosts = slices.Concat(localHosts, hosts)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case len(r.Header.Values("Origin")) > 0:
			denial("This API takes no requests from web pages, and this one has an Origin header").write(w)
		case !slices.Contains(hosts, hostname.Of(r.Host)):
			denial("This API answers only to the host names " + strings.Join(hosts, ", ")).write(w)
		default:
			next.ServeHTTP(w, r)
		}
	})
}
