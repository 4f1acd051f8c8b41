package gateway

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/identity"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/fleet/rows"
	"github.com/sandpit/sandpit/internal/fleet/stream"
	"github.com/sandpit/sandpit/internal/ingress"
	"github.com/sandpit/sandpit/internal/util/relay"
)

// maxRepeatableBytes is the largest body that is kept in case the MicroVM has moved.
const maxRepeatableBytes = 64 << 10

var _ ingress.Remote = (*microVM)(nil)

// Send goes to the worker that the MicroVM last had, with no word to the database unless that says that it has moved.
func (vm *microVM) Send(r *http.Request, http2 bool) (response *http.Response, err error) {
	ctx := r.Context()
	var body []byte
	isStream := r.Body != nil && (r.ContentLength < 0 || r.ContentLength > maxRepeatableBytes)
	if isStream { // it can be sent only once, so the MicroVM must be found first
		err = vm.Admit(ctx)
	} else if r.Body != nil {
		body, err = io.ReadAll(r.Body)
	}
	if err != nil {
		return nil, err
	}
	r.Header.Set(ingress.MicroVMHeader, vm.ID)
	err = vm.follow(ctx, false, func(m *member, _ *rows.Row) (err error) {
		out := r.Clone(ctx)
		out.URL.Scheme, out.URL.Host = "https", identity.WorkerHost(m.id)
		if body != nil {
			out.Body = io.NopCloser(bytes.NewReader(body))
		}
		client := m.traffic
		if http2 {
			client = m.http2For(vm.ID)
		}
		if response, err = protocol.Send(client, out); err == nil && response.Header.Get(ingress.ErrorHeader) == ingress.Moved {
			response.Body.Close()
			err = engine.ErrMoved
		}
		if err != nil && isStream {
			return engine.ErrNotRunning
		}
		return err
	}, vm.whenAtRest(stream.Wait{Resume: true}))
	if err != nil {
		return nil, err
	}
	return response, nil
}

func (m *member) http2For(microVM string) *http.Client {
	return m.byMicroVM.getOrMake(microVM, m.newHTTP2)
}

func (vm *microVM) Connect(ctx context.Context, port uint16) (relay.Conn, error) {
	conn, err := vm.Client.Connect(ctx, port)
	if err != nil {
		return nil, err
	}
	return portConn{conn, vm}, nil
}

// portConn brings the MicroVM's state up to date before it reports a cut, since its reader looks there for the cause.
type portConn struct {
	relay.Conn
	vm *microVM
}

func (c portConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if errors.Is(err, ingress.ErrCut) {
		_ = c.vm.reload(c.vm.g.ctx) // its worker knows too
		c.vm.describe(c.vm.g.ctx)
	}
	return n, err
}
