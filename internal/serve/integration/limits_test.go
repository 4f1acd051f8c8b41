package integration

import (
	"log/slog"
	"net/http"
	"net/http/httputil"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/sandpit/sandpit/internal/ingress"
	"github.com/sandpit/sandpit/internal/runtime/fake"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/util/connlimit"
)

func TestEachEndpointHasALimitOfItsOwn(t *testing.T) {
	run(t, func(s *site) {
		image := s.image("app")
		busy, other := s.running(image), s.running(image)

		limits, listener, web := connlimit.DefaultLimits(), make(testkit.Pipes), ingress.NewServer(s.handler)
		limits.OwnerRequests = 2
		go func() { _ = connlimit.NewListener(listener, nil, limits, slog.New(slog.DiscardHandler)).Serve(web) }()
		caller := &server{handler: &httputil.ReverseProxy{
			Rewrite:   func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", r.In.Host },
			Transport: &http.Transport{DialContext: listener.Dial},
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
