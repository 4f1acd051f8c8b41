package hostname

import (
	"net/http"
	"slices"
	"strings"
)

var localHosts = []string{"127.0.0.1", "localhost", "::1", "host.docker.internal"}

// LocalRefusal is empty unless a request may be a web page's. That carries an Origin or, after DNS rebinding,
// a Host that is neither the loopback's nor among hosts.
func LocalRefusal(r *http.Request, hosts ...string) string {
	hosts = slices.Concat(localHosts, hosts)
	switch {
	case len(r.Header.Values("Origin")) > 0:
		return "This API takes no requests from web pages, and this one has an Origin header"
	case !slices.Contains(hosts, Of(r.Host)):
		return "This API answers only to the host names " + strings.Join(hosts, ", ")
	}
	return ""
}
