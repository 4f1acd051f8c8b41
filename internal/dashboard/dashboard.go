// Package dashboard is the web dashboard of `dev` and `serve`, under /dashboard/ on the API's port.
//
// The page is the plain modules in assets. It polls the JSON routes in routes.go,
// which read from the catalog and the monitor, and act on MicroVMs through control.
// Those routes are the page's own, and no API.
package dashboard

import (
	"cmp"
	"crypto/rand"
	"net/http"
	"strings"

	"golang.org/x/time/rate"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/ingress"
	"github.com/sandpit/sandpit/internal/monitor"
)

const root = "/dashboard/"

// Options are the parts that the dashboard shows and acts on.
type Options struct {
	Control *control.Service
	Catalog *catalog.Catalog
	Monitor *monitor.Monitor
	// Proxy makes the MicroVMs' endpoints, so that the dashboard's requests count like any others.
	Proxy ingress.Proxy
	// Project is nil under serve.
	Project func() Project
	// Region is the server's own.
	Region string
	// Keys is nil for a server that has none. A token in the dashboard's address then stands in for them.
	Keys *auth.Keys
	// Token is that token, for servers that must share one. If it is empty, it is random.
	Token string
	// Hosts are the names that it answers to besides the loopback's.
	Hosts []string
	// TLS says that browsers come by HTTPS. The certificate then rules out DNS rebinding, so with Keys any host name will do.
	TLS bool
}

// Dashboard serves /dashboard/, and passes every other request to the API.
type Dashboard struct {
	options Options
	api     http.Handler
	own     http.Handler
	// token is empty if there are keys.
	token    string
	warnings *rate.Limiter
	failures *auth.Failures
	memory   memoryCache
}

// Mount puts the dashboard in front of the API.
func Mount(api http.Handler, options Options) *Dashboard {
	d := &Dashboard{options: options, api: api, warnings: rate.NewLimiter(1, 20), failures: auth.NewFailures(20, 1)}
	d.memory.hasSnapshots = func() bool { return options.Control.Backend.HasSnapshots() }
	d.own = d.routes()
	if options.Keys == nil {
		d.token = cmp.Or(options.Token, rand.Text())
	}
	return d
}

// Address is what a user opens, given the API's URL. A token goes in the fragment, which browsers send nowhere.
func (d *Dashboard) Address(endpoint string) string {
	if d.token == "" {
		return endpoint + root
	}
	return endpoint + root + "#token=" + d.token
}

func (d *Dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.URL.Path+"/", root) {
		d.own.ServeHTTP(w, r)
	} else {
		d.api.ServeHTTP(w, r)
	}
}
