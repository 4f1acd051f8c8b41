package ingress

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/ingress/token"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/hostname"
)

// LocalPreviewDomain needs no DNS. Browsers also take each name under it for a site of its own, so links share no cookies.
const LocalPreviewDomain = "localhost"

var (
	linkExpired  = refusal{http.StatusGone, PreviewExpired, "This preview link has expired. Ask for a new one.\n"}
	linkNotFound = refusal{http.StatusNotFound, PreviewNotFound, "There is no such preview link. It may have been revoked, or its MicroVM may have ended.\n"}
)

// Keys are the access keys that make links.
type Keys interface {
	Exists(id string, rotations int) bool
	// Watch returns a context that ends soon after the key is revoked or rotated. stop must be called.
	Watch(ctx context.Context, id string, rotations int) (_ context.Context, stop func())
}

type PreviewOptions struct {
	Proxy Proxy
	// Domain is what the links' host names end in, in lower case.
	Domain string
	// TLS says that browsers come by HTTPS.
	TLS bool
	// Keys is nil for a server that has none.
	Keys Keys
	// Find is for a fleet, where other processes make and revoke links too. It returns the MicroVM that has a link now, or nil.
	Find func(linkID string) (*engine.Handle, error)
}

// Previews serves preview links. Each is a host name, so that it is an origin of its own, the app's absolute paths work,
// and a browser needs no header or cookie. The MicroVMs' records say which links there are. It is safe for concurrent use.
type Previews struct {
	options PreviewOptions

	mu    sync.Mutex
	links map[string]*link // by id
}

type link struct {
	engine.Preview
	site Site
	// open ends when the link does, which cuts its connections.
	open  context.Context
	close context.CancelFunc
}

// NewPreviews serves the links of the MicroVMs that were adopted.
func NewPreviews(options PreviewOptions, adopted []*engine.Handle) *Previews {
	p := &Previews{options: options, links: map[string]*link{}}
	for _, vm := range adopted {
		for _, preview := range vm.Previews() {
			p.Open(vm, preview)
		}
	}
	return p
}

// Open serves a link while its MicroVM's record has it, until it expires.
func (p *Previews) Open(vm *engine.Handle, preview engine.Preview) { p.open(vm, preview) }

func (p *Previews) open(vm *engine.Handle, preview engine.Preview) *link {
	l, isNew := p.add(vm, preview)
	if !isNew {
		return l
	}
	stopWaiting := vm.AfterDone(l.close) // without the lock, since a fleet's driver may take its time
	context.AfterFunc(l.open, func() {
		stopWaiting()
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.links[l.ID] == l { // in a fleet, a later request may have opened it again
			delete(p.links, l.ID)
		}
	})
	return l
}

func (p *Previews) add(vm *engine.Handle, preview engine.Preview) (_ *link, isNew bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l := p.links[preview.ID]; l != nil {
		return l, false
	}
	l := &link{Preview: preview, site: p.options.Proxy.Site(vm)}
	l.open, l.close = context.WithDeadline(context.Background(), preview.ExpiresAt)
	p.links[l.ID] = l
	return l, true
}

// Close cuts a link's connections, and refuses new ones. A repeat is safe.
func (p *Previews) Close(id string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l := p.links[id]; l != nil {
		l.close()
		delete(p.links, id)
	}
}

// Live returns those of a MicroVM's links that work now.
func (p *Previews) Live(vm *engine.Handle) []engine.Preview {
	return slices.DeleteFunc(vm.Previews(), func(preview engine.Preview) bool { return !p.Works(preview) || hasEnded(vm) })
}

// Works reports whether a link has not expired, and the key that made it has not been revoked or rotated.
func (p *Previews) Works(preview engine.Preview) bool {
	if !time.Now().Before(preview.ExpiresAt) {
		return false
	}
	if p.options.Keys == nil {
		return preview.KeyID == "" // any other key may have been revoked
	}
	return p.options.Keys.Exists(preview.KeyID, preview.KeyRotations)
}

func hasEnded(vm *engine.Handle) bool { return !vm.Status().State.IsLive() }

// URL returns a link's address, for someone who reaches the server at serverHost.
// Only the port is taken from that, since a proxy in front may listen on another than the server does.
func (p *Previews) URL(preview engine.Preview, serverHost string) string {
	address := url.URL{Scheme: p.scheme(), Host: p.options.Proxy.Tokens.Label(preview.ID, preview.ExpiresAt) + "." + p.options.Domain, Path: "/"}
	if _, port, _ := net.SplitHostPort(serverHost); port != "" {
		address.Host += ":" + port
	}
	return address.String()
}

func (p *Previews) scheme() string {
	if p.options.TLS {
		return "https"
	}
	return "http"
}

// Around serves every host that looks like a link's, and passes other requests to next.
// So next never answers at an origin where a guest's scripts have run.
func (p *Previews) Around(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		label, domain, _ := strings.Cut(hostname.Of(r.Host), ".")
		if !token.IsLabel(label) {
			next.ServeHTTP(w, r)
		} else if l, denied := p.find(label, domain); denied != nil {
			denied.write(w, uuid.NewString())
		} else {
			p.serve(w, r, l)
		}
	})
}

func (p *Previews) find(label, domain string) (*link, *refusal) {
	id, expires, err := p.options.Proxy.Tokens.OpenLabel(label)
	if err != nil || domain != p.options.Domain {
		return nil, &linkNotFound
	}
	if !time.Now().Before(expires) {
		return nil, &linkExpired
	}
	vm, l, err := p.holderOf(id)
	if err != nil {
		return nil, cannotFind(err)
	}
	if vm == nil || !OpensPorts(vm) {
		return nil, &linkNotFound
	}
	for _, preview := range vm.Previews() {
		if preview.ID != id || !p.Works(preview) || hasEnded(vm) {
			continue
		}
		if l == nil {
			l = p.open(vm, preview)
		}
		return l, nil
	}
	return nil, &linkNotFound
}

// holderOf also returns the link, except in a fleet. To open it again would undo a Close that came meanwhile.
func (p *Previews) holderOf(id string) (*engine.Handle, *link, error) {
	if p.options.Find != nil {
		vm, err := p.options.Find(id)
		return vm, nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if l := p.links[id]; l != nil {
		return l.site.endpoint.vm, l, nil
	}
	return nil, nil, nil
}

// closeIfRevoked looks, for as long as a request lasts, whether another process has revoked its link.
func (p *Previews) closeIfRevoked(ctx context.Context, id string) {
	for bounded.Sleep(ctx, time.Second) {
		if vm, err := p.options.Find(id); err == nil && vm == nil {
			p.Close(id)
		}
	}
}

func (p *Previews) serve(w http.ResponseWriter, r *http.Request, l *link) {
	allowed := l.open
	if p.options.Keys != nil {
		var stop func()
		allowed, stop = p.options.Keys.Watch(allowed, l.KeyID, l.KeyRotations)
		defer stop()
	}
	ctx, stop := cutWhenDone(allowed, w, r)
	defer stop()
	if p.options.Find != nil {
		go p.closeIfRevoked(ctx, l.ID)
	}
	failed := func(w http.ResponseWriter, portClosed bool) int {
		why := l.explain(allowed, portClosed)
		why.write(w, uuid.NewString())
		return why.status
	}
	l.site.Serve(w, r.WithContext(ctx), Visit{Port: l.Port, Scheme: p.scheme(), Host: r.Host, Failed: failed})
}

// explain gives words to a failure to reach the app, since a person reads it.
func (l *link) explain(allowed context.Context, portClosed bool) refusal {
	switch {
	case !time.Now().Before(l.ExpiresAt):
		return linkExpired
	case allowed.Err() != nil, hasEnded(l.site.endpoint.vm):
		return linkNotFound
	case portClosed:
		message := fmt.Sprintf("Nothing answered on port %d of the MicroVM. Start a web server there, and load this page again.\n", l.Port)
		return refusal{http.StatusBadGateway, AppConnectFailed, message}
	default:
		return refusal{http.StatusBadGateway, MicroVMConnectFailed, "The MicroVM is suspended, and did not resume by itself. Resume it, and load this page again.\n"}
	}
}

// cutWhenDone ends a request with allowed, even one that waits for its client. stop must be called before the handler returns.
func cutWhenDone(allowed context.Context, w http.ResponseWriter, r *http.Request) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(r.Context())
	stopCutting := bounded.AfterFunc(allowed, func() {
		response := http.NewResponseController(w)
		_, _ = response.SetReadDeadline(time.Now()), response.SetWriteDeadline(time.Now().Add(time.Second)) // time to take a refusal
		cancel()
	})
	return ctx, func() {
		stopCutting() // the response must not be used once the handler has returned
		cancel()
	}
}
