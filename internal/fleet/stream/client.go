package stream

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/coder/websocket"

	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/runtime"
)

const (
	handshakeTimeout = 10 * time.Second
	// maxHeaderCallBytes keeps a handshake well within any server's limit.
	maxHeaderCallBytes = 2 << 10
)

// Route finds a MicroVM's worker, after resuming it or waiting as wait says, and fails as the engine would.
// It gives call an HTTP/1.1 client, and the URL at which [Serve] answers. It calls again, wherever the MicroVM then is,
// after an error that matches [engine.ErrMoved], [engine.ErrClosed] or [protocol.ErrUnreachable].
//
// A call returns once it has begun. Its connection outlives it, and is no longer the HTTP client's.
type Route func(ctx context.Context, wait Wait, call func(client *http.Client, url string) error) error

// Client reaches one MicroVM from a gateway. It is safe for concurrent use.
type Client struct {
	ID    string
	Route Route
}

var _ runtime.Files = Client{}

// begin returns the worker's first note, which is either Begun or a Done with no error. The link must be closed, and outlives ctx.
func (c Client) begin(ctx context.Context, call call) (l *link, first note, err error) {
	err = c.Route(ctx, call.Wait, func(client *http.Client, url string) (err error) {
		l, first, err = attempt(ctx, client, url, call)
		return err
	})
	if err != nil && l != nil {
		l.close()
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return l, first, err
}

func attempt(ctx context.Context, client *http.Client, url string, call call) (*link, note, error) {
	l, err := dial(ctx, client, url, call)
	if err != nil {
		return nil, note{}, callersFault(ctx, err)
	}
	defer l.until(ctx)()
	first, err := l.receive()
	switch {
	case err != nil && call.isRepeatable():
		err = fmt.Errorf("%w: %v", protocol.ErrUnreachable, err)
	case err != nil, first.Begun:
	case first.Done && (first.Error != nil || call.Kind == filesCall):
		err = first.Error.Err()
	default:
		err = errMalformed
	}
	if err != nil {
		l.close()
		return nil, note{}, callersFault(ctx, err)
	}
	return l, first, nil
}

var errMalformed = errors.New("the worker's answer is malformed")

// dial opens a link, and sends the call.
func dial(ctx context.Context, client *http.Client, url string, call call) (*link, error) {
	text, err := json.Marshal(call)
	if err != nil {
		return nil, err
	}
	options := &websocket.DialOptions{HTTPClient: new(*client)}
	options.HTTPClient.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	inHeader := call.isRepeatable() && len(text) <= maxHeaderCallBytes
	if inHeader {
		options.HTTPHeader = http.Header{callHeader: {base64.StdEncoding.EncodeToString(text)}}
	}
	handshake, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	socket, _, err := websocket.Dial(handshake, url, options)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", protocol.ErrUnreachable, err)
	}
	l := newLink(context.Background(), socket, maxReplyBytes)
	if !inHeader {
		defer l.until(ctx)()
		_ = l.send(note{Call: &call}) // the answer fails too
	}
	return l, nil
}

// callersFault returns why ctx ended, if that is what broke the connection.
func callersFault(ctx context.Context, err error) error {
	if ctx.Err() != nil && (errors.Is(err, runtime.ErrCut) || errors.Is(err, protocol.ErrUnreachable)) {
		return context.Cause(ctx)
	}
	return err
}
