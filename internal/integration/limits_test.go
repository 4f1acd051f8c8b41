package integration

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/sandpit/sandpit/internal/connlimit"
	"github.com/sandpit/sandpit/internal/ingress"
	"github.com/sandpit/sandpit/internal/runtime/fake"
)

// pipes is a listener that accepts what it dials.
type pipes chan net.Conn

func (l pipes) dial(context.Context, string, string) (net.Conn, error) {
	ours, theirs := net.Pipe()
	l <- theirs
	return ours, nil
}

func (l pipes) Accept() (net.Conn, error) {
	if conn, ok := <-l; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l pipes) Close() error { close(l); return nil }
func (pipes) Addr() net.Addr { return &net.TCPAddr{} }

func TestEachEndpointHasALimitOfItsOwn(t *testing.T) {
	run(t, func(s *site) {
		image := s.image("app")
		busy, other := s.running(image), s.running(image)

		limits, listener, web := connlimit.DefaultLimits(), make(pipes), ingress.NewServer(s.handler)
		limits.OwnerRequests = 2
		go func() { _ = connlimit.NewListener(listener, nil, limits, slog.New(slog.DiscardHandler)).Serve(web) }()
		caller := &server{handler: &httputil.ReverseProxy{
			Rewrite:   func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", r.In.Host },
			Transport: &http.Transport{DialContext: listener.dial},
		}}
		var held sync.WaitGroup
		defer held.Wait()
		defer web.Close()

		var stalling atomic.Bool
		stalling.Store(true)
		s.runtime.Inject(func(call fake.Call, _ *fake.Guest) fake.Fault {
			return fake.Fault{Hang: call == fake.Dial && stalling.Load()}
		})
		for range limits.OwnerRequests {
			held.Go(func() { _, _ = caller.request(busy, "/") })
			synctest.Wait()
		}
		s.wantRefusal(errorOf(caller.request(busy, "/")), "429", "2 requests")
		stalling.Store(false)
		if _, err := caller.request(other, "/"); err != nil {
			s.t.Errorf("the other MicroVM: %v", err)
		}
	})
}
