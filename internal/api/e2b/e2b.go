// Package e2b serves the protocol of E2B's SDKs, on the same port as the API. To E2B a MicroVM is a sandbox, and an image a template.
//
// The protocol has three parts:
//   - The control API takes a key. Its routes (routes.go) decode a request, call control, and encode the result.
//   - envd is E2B's agent in a guest. Here the host answers for it, over the init (process.go, filesystem.go, files.go).
//   - Other ports, such as the code interpreter's, are passed on to the guest (traffic.go).
//
// The last two take a sandbox's tokens (tokens.go). Every request passes the gate (gate.go).
package e2b

import (
	"net/http"
	"regexp"
	"strings"
	"sync"

	"golang.org/x/time/rate"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/ingress"
	"github.com/sandpit/sandpit/internal/util/hostname"
	"github.com/sandpit/sandpit/internal/util/paced"
)

const (
	keyHeader, idHeader, portHeader = "X-Api-Key", "E2b-Sandbox-Id", "E2b-Sandbox-Port"

	envdPort, interpreterPort = 49983, 49999
	// envdVersion tells the SDKs which features they may use.
	envdVersion = "0.6.4"
)

// Options are the parts that the protocol is served over.
type Options struct {
	Control *control.Service
	Proxy   ingress.Proxy
	// Region is only a default, since no call names one.
	Region string
	// Domain is what the ports' host names end in, in lower case.
	Domain string
	// TLS says that clients come by HTTPS, and BehindTLSProxy that a proxy in front ends it.
	TLS, BehindTLSProxy bool
	// PublicPorts lets anyone reach the ports of a sandbox, unless its creator forbade that.
	PublicPorts bool

	// Keys is nil for a server on the loopback that has none. It then refuses web pages, and answers only to the loopback's
	// names and to LocalHosts. It takes only LocalKey or, if that is empty, any key.
	Keys       *auth.Keys
	LocalHosts []string
	LocalKey   string
	// Pin, unless it is nil, has one of a fleet's gateways serve all of a handler's requests that have the same key.
	// It is for the routes that keep something in memory from one request to the next.
	Pin func(key func(*http.Request) string, next http.Handler) http.Handler
}

// Server is safe for concurrent use.
type Server struct {
	Options
	api, envd http.Handler
	refusals  *rate.Limiter
	failures  *auth.Failures
	searching chan struct{} // a semaphore, for likeliestFirst

	mu    sync.Mutex
	extra map[string]*sandboxState // by id
}

// sandboxState is what the protocol keeps in memory for a MicroVM, until that ends.
type sandboxState struct {
	vm       *engine.Handle
	site     func() ingress.Site
	watchers sync.Map // from an id to a *watcher
	// accessTokens is the set of those that have been given out.
	accessTokens sync.Map
}

func New(options Options) *Server {
	s := &Server{
		Options: options, refusals: rate.NewLimiter(1, 20), failures: auth.NewFailures(100, 10),
		searching: make(chan struct{}, 1), extra: map[string]*sandboxState{},
	}
	s.api, s.envd = s.mux(s.apiRoutes(), s.byKey), s.mux(s.envdRoutes(), s.byAccessToken)
	return s
}

func (s *Server) mux(routes []route, authenticate authenticator) http.Handler {
	mux := http.NewServeMux()
	for _, rt := range routes {
		var handler http.Handler = s.gate(rt, authenticate)
		if rt.pinnedBy != nil && s.Pin != nil {
			handler = s.Pin(rt.pinnedBy, handler)
		}
		mux.Handle(rt.pattern, handler)
	}
	return paced.Handler(mux)
}

func (s *Server) stateOf(vm *engine.Handle) *sandboxState {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.extra[vm.ID] == nil {
		s.extra[vm.ID] = &sandboxState{vm: vm, site: sync.OnceValue(func() ingress.Site { return s.Proxy.Site(vm) })}
		vm.AfterDone(func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.extra, vm.ID)
		})
	}
	return s.extra[vm.ID]
}

// Around serves the requests that are E2B's, by their headers or paths, and passes the others to next.
func (s *Server) Around(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get(idHeader) != "", r.URL.Path == "/files":
			s.serveTraffic(w, r, target{id: r.Header.Get(idHeader), port: r.Header.Get(portHeader)})
		case isAPICall(r):
			s.api.ServeHTTP(w, r)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

var portLabel = regexp.MustCompile(`^(\d{1,5})-(.+)$`)

// AroundHosts serves E2B's host names under the domain, PORT-ID and api, and passes other requests to next.
func (s *Server) AroundHosts(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		label, domain, _ := strings.Cut(hostname.Of(r.Host), ".")
		if domain != s.Domain {
			next.ServeHTTP(w, r)
		} else if parts := portLabel.FindStringSubmatch(label); parts != nil {
			s.serveTraffic(w, r, target{id: parts[2], port: parts[1], byHost: true})
		} else if label == "api" && isAPICall(r) {
			s.api.ServeHTTP(w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

var apiPath = regexp.MustCompile(`^/(v\d|sandboxes|snapshots|templates|volumes|volumecontent|secrets)(/|$)`)

// isAPICall takes any other path too if the request has a key and no signature, so that its error is in E2B's form.
func isAPICall(r *http.Request) bool {
	return apiPath.MatchString(r.URL.Path) || strings.HasPrefix(r.Header.Get(keyHeader), auth.E2BKeyPrefix) && r.Header.Get("Authorization") == ""
}

func (s *Server) scheme() string {
	if s.TLS {
		return "https"
	}
	return "http"
}
