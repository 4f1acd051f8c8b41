package ingress

import (
	"cmp"
	"net/http"
	"strings"
	"sync"

	"github.com/google/uuid"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/hostname"
)

// Hosts gives each MicroVM a host name under one domain, as AWS does, and
// routes by the Host header. It is safe for concurrent use.
type Hosts struct {
	proxy  Proxy
	suffix string

	mu        sync.RWMutex
	endpoints map[string]http.Handler
	ended     []string // oldest first
}

// NewHosts returns a Hosts for a domain in lower case.
func NewHosts(proxy Proxy, domain string) *Hosts {
	return &Hosts{proxy: proxy, suffix: "." + domain, endpoints: map[string]http.Handler{}}
}

// Open returns a MicroVM's host name, from which its id cannot be told. An adopted one keeps the name that it has.
func (h *Hosts) Open(vm *engine.MicroVM) (string, error) {
	host := cmp.Or(vm.Endpoint, uuid.NewString()+h.suffix)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.endpoints[host] = h.proxy.Endpoint(vm.Handle())
	vm.AfterDone(func() { h.markEnded(host, vm) })
	return host, nil
}

// markEnded drops the endpoint's transports, which take far more memory than the ended MicroVM does.
func (h *Hosts) markEnded(host string, vm *engine.MicroVM) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.endpoints[host] = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { h.proxy.Endpoint(vm.Handle()).ServeHTTP(w, r) })
	h.ended = append(h.ended, host)
	if len(h.ended) > engine.KeptTerminated {
		delete(h.endpoints, h.ended[0])
		h.ended = h.ended[1:]
	}
}

// Around serves the hosts under the domain, and passes every other request to next.
func (h *Hosts) Around(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := hostname.Of(r.Host)
		h.mu.RLock()
		endpoint := h.endpoints[host]
		h.mu.RUnlock()
		switch {
		case endpoint != nil:
			endpoint.ServeHTTP(w, r)
		case strings.HasSuffix(host, h.suffix):
			wrongMicroVM.write(w, uuid.NewString())
		default:
			next.ServeHTTP(w, r)
		}
	})
}
