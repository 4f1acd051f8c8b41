package caller

import (
	"cmp"
	"context"
	"maps"
	"net/http"

	"github.com/coder/websocket"

	"github.com/sandpit/sandpit/internal/api/wire"
)

// OpenSocket is Send for a route that opens a WebSocket. ctx bounds only the handshake.
func (c Caller) OpenSocket(ctx context.Context, path string) (*websocket.Conn, error) {
	through := &handshake{caller: c}
	socket, _, err := websocket.Dial(ctx, c.URL+wire.Prefix+path, &websocket.DialOptions{HTTPClient: &http.Client{Transport: through}})
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), through.err, err)
	}
	return socket, nil
}

// handshake keeps its error, which the library would bury in words of its own.
type handshake struct {
	caller Caller
	err    error
}

func (h *handshake) RoundTrip(request *http.Request) (response *http.Response, _ error) {
	response, h.err = h.caller.upgrade(request)
	return response, h.err
}

func (c Caller) upgrade(unsigned *http.Request) (*http.Response, error) {
	request := unsigned.Clone(unsigned.Context())
	clear(request.Header) // a proxy may rewrite those of the handshake, so they are not signed
	if err := c.sign(request, Payload{}); err != nil {
		return nil, err
	}
	maps.Copy(request.Header, unsigned.Header)
	response, err := c.HTTP.Do(request)
	switch {
	case err != nil:
		return nil, c.unreachable(err)
	case response.StatusCode != http.StatusSwitchingProtocols:
		return nil, c.refusalOf(response)
	}
	return response, nil
}
