package ingress

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/ingress/token"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/catalogtest"
	"github.com/sandpit/sandpit/internal/util/relay"
)

// remote is a MicroVM as a gateway sees it. Without a worker, it fails as one that has moved.
type remote struct {
	engine.Driver
	worker http.Handler
}

func (m remote) Send(r *http.Request, _ bool) (*http.Response, error) {
	if m.worker == nil {
		return nil, engine.ErrMoved
	}
	reply := httptest.NewRecorder()
	m.worker.ServeHTTP(reply, r)
	return reply.Result(), nil
}

func (remote) Connect(context.Context, uint16) (relay.Conn, error) { return nil, errors.ErrUnsupported }

func TestOnlyADelivererSaysThatAMicroVMHasMoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const region = "us-east-1"
		images, e := catalogtest.Open(t, region, "app")
		version := testkit.Must(images.Loaded(arn.Image(region, "app"), "1.0"))(t)
		vm := testkit.Must(e.Launch(version, engine.Launch{IngressConnectors: []string{arn.ManagedConnector(region, arn.HTTPIngress)}}))(t)
		proxy := Proxy{Tokens: token.NewIssuer(), Answered: func(*engine.Handle, int, *http.Request) {}}
		granted := testkit.Must(proxy.Tokens.Issue(token.Grant{MicroVMID: vm.ID, Ports: []token.PortRange{{First: 8080, Last: 8081}}, Expires: time.Now().Add(time.Hour)}))(t)
		through := func(worker http.Handler) http.Handler {
			handle := vm.Handle()
			handle.Driver = remote{vm, worker}
			return proxy.Endpoint(handle)
		}
		want := func(handler http.Handler, port string, status int, code string) {
			t.Helper()
			request, reply := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
			request.Header.Set(token.Header, granted)
			request.Header.Set(PortHeader, port)
			if handler.ServeHTTP(reply, request); reply.Code != status || reply.Header().Get(ErrorHeader) != code {
				t.Errorf("got %d %q, want %d %q", reply.Code, reply.Header().Get(ErrorHeader), status, code)
			}
		}
		want(through(proxy.Deliverer(vm)), "8080", http.StatusOK, "")
		want(through(proxy.Deliverer(vm)), "8081", http.StatusBadGateway, AppConnectFailed)

		testkit.Check(t, vm.Move())
		testkit.Check(t, vm.Leave(t.Context(), t.TempDir(), func(context.Context) error { return nil }))
		want(proxy.Deliverer(vm), "8080", http.StatusBadGateway, Moved)
		for _, public := range []http.Handler{proxy.Endpoint(vm.Handle()), through(proxy.Deliverer(vm)), through(http.HandlerFunc(RefuseMoved)), through(nil)} {
			want(public, "8080", http.StatusBadGateway, MicroVMConnectFailed)
		}
	})
}
