package gateway

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandpit/sandpit/internal/fleet/identity"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/fleet/rows"
	"github.com/sandpit/sandpit/internal/util/passthrough"
)

const (
	// A gateway gets no pinned requests after peerSilentAfter, and its builds are given up after peerLostAfter.
	peerSilentAfter, peerLostAfter = 5 * time.Second, 30 * time.Second
	// pinnedHeader has the address of the caller whose request another gateway has passed on.
	// plainHeader says whether that caller came without TLS.
	pinnedHeader, plainHeader = "X-Sandpit-Pinned-For", "X-Sandpit-Pinned-Plain"
)

// peers is the gateways, with this one. It is safe for concurrent use.
type peers struct {
	ctx         context.Context
	table       rows.Members
	credentials *identity.Credentials
	id, address string

	all     atomic.Pointer[[]rows.Gateway]
	clients recent[string, *http.Client] // by address
	// leaving keeps a heartbeat from coming after the row's removal.
	leaving sync.RWMutex
	hasLeft bool
}

func (p *peers) refresh(ctx context.Context) error {
	p.leaving.RLock()
	defer p.leaving.RUnlock()
	if p.hasLeft {
		return nil
	}
	all, err := p.table.Gateways(ctx, p.id, p.address)
	if err == nil {
		p.all.Store(&all)
	}
	return err
}

func (p *peers) leave() error {
	p.leaving.Lock()
	defer p.leaving.Unlock()
	p.hasLeft = true
	return p.table.RemoveGateway(p.ctx, p.id)
}

func (p *peers) live() []rows.Gateway {
	return slices.DeleteFunc(slices.Clone(*p.all.Load()), func(peer rows.Gateway) bool { return peer.Silent > peerSilentAfter })
}

func (p *peers) count() int { return len(p.live()) }

// mayBeAlive is false for a gateway that has stopped, or that has been silent for long while the database was steady.
func (p *peers) mayBeAlive(ctx context.Context, id string, steady time.Duration) bool {
	isAlive := func(peer rows.Gateway) bool { return peer.ID == id && min(peer.Silent, steady) < peerLostAfter }
	return slices.ContainsFunc(*p.all.Load(), isAlive) || p.refresh(ctx) != nil || slices.ContainsFunc(*p.all.Load(), isAlive)
}

type pinnedKey struct{}

// Pin is [e2b.Options.Pin].
func (g *Gateway) Pin(key func(*http.Request) string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Context().Value(pinnedKey{}) == nil {
			for _, peer := range byScore(key(r), g.peers.live(), func(peer rows.Gateway) string { return peer.ID }) {
				if peer.ID == g.id {
					break
				}
				if g.peers.passOn(w, r, peer) {
					return
				}
			}
		}
		next.ServeHTTP(w, r)
	})
}

// passOn reports false if the peer could not be reached, and the request is untouched.
func (p *peers) passOn(w http.ResponseWriter, r *http.Request, peer rows.Gateway) (answered bool) {
	client := p.clients.getOrMake(peer.Address, func() *http.Client {
		return protocol.NewClient(p.ctx, p.credentials, func() string { return peer.Address }, false)
	})
	answered = true
	proxy := &httputil.ReverseProxy{
		Rewrite: func(pr *httputil.ProxyRequest) {
			passthrough.Restore(pr)
			pr.Out.URL.Scheme, pr.Out.URL.Host = "https", identity.GatewayHost
			pr.Out.Header.Set(pinnedHeader, r.RemoteAddr)
			pr.Out.Header.Set(plainHeader, strconv.FormatBool(r.TLS == nil))
			if pr.Out.Body != nil {
				pr.Out.Body = io.NopCloser(r.Body)
			}
		},
		Transport:     passthrough.Transport(func(out *http.Request) (*http.Response, error) { return protocol.Send(client, out) }),
		FlushInterval: -1,
		ErrorLog:      slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if answered = !errors.Is(err, protocol.ErrUnreachable); answered {
				http.Error(w, "The gateway that has this request's state did not answer. Try again.", http.StatusBadGateway)
			}
		},
	}
	proxy.ServeHTTP(w, r)
	return answered
}

// servePinned serves a request that another gateway has passed on. It is authenticated here, as any other is.
func servePinned(w http.ResponseWriter, r *http.Request, front http.Handler) {
	r = r.WithContext(context.WithValue(r.Context(), pinnedKey{}, true))
	r.RemoteAddr = r.Header.Get(pinnedHeader)
	if r.Header.Get(plainHeader) != "false" {
		r.TLS = nil
	}
	front.ServeHTTP(w, r)
}
