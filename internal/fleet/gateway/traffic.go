package gateway

import (
	"bytes"
	"io"
	"net/http"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/identity"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/fleet/rows"
	"github.com/sandpit/sandpit/internal/fleet/stream"
	"github.com/sandpit/sandpit/internal/ingress"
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
			client = m.control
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
