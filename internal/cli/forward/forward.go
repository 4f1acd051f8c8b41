// Package forward passes the connections of a local port on to a port of a MicroVM.
//
// HTTP goes through the MicroVM's endpoint, which AWS has too, and only for this machine's own pages.
// Anything else goes as plain TCP.
package forward

import (
	"context"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/util/relay"
)

// repeatAfter is how long the same failure is not told again. A page can fail a hundred times as it loads.
const repeatAfter = 2 * time.Second

type Options struct {
	MicroVM *client.MicroVM
	Port    uint16
	// TCP takes no connection for HTTP.
	TCP bool
	// Warn is told why a connection or a request failed. No two calls overlap.
	Warn func(error)
}

type forwarder struct {
	Options

	mu       sync.Mutex
	warning  string
	warnedAt time.Time
}

// Serve accepts connections until ctx ends.
func Serve(ctx context.Context, listener *net.TCPListener, options Options) error {
	f := &forwarder{Options: options}
	requests := newHandoff(listener.Addr())
	web := &http.Server{Handler: f.httpHandler(), ReadHeaderTimeout: 30 * time.Second}
	defer web.Close()
	go func() { _ = web.Serve(requests) }() // ends when it is closed
	sorter := &sorter{dial: func() (relay.Conn, error) { return f.dial(ctx) }, serveHTTP: requests.give, warn: f.warn}

	defer context.AfterFunc(ctx, func() { listener.Close() })()
	for {
		local, err := listener.AcceptTCP()
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			return err
		case f.TCP:
			go sorter.join(local)
		default:
			go sorter.sort(local)
		}
	}
}

func (f *forwarder) dial(ctx context.Context) (relay.Conn, error) {
	conn, err := f.MicroVM.Dial(ctx, f.Port)
	if err != nil {
		return nil, err
	}
	return conn.(relay.Conn), nil
}

func (f *forwarder) warn(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err.Error() != f.warning || time.Since(f.warnedAt) > repeatAfter {
		f.warning, f.warnedAt = err.Error(), time.Now()
		f.Warn(err)
	}
}

// handoff is a listener whose connections were accepted elsewhere.
type handoff struct {
	address net.Addr
	conns   chan net.Conn
	open    context.Context
	close   context.CancelFunc
}

func newHandoff(address net.Addr) *handoff {
	h := &handoff{address: address, conns: make(chan net.Conn)}
	h.open, h.close = context.WithCancel(context.Background())
	return h
}

func (h *handoff) give(conn net.Conn) {
	select {
	case h.conns <- conn:
	case <-h.open.Done():
		conn.Close()
	}
}

func (h *handoff) Accept() (net.Conn, error) {
	select {
	case conn := <-h.conns:
		return conn, nil
	case <-h.open.Done():
		return nil, net.ErrClosed
	}
}

func (h *handoff) Close() error {
	h.close()
	return nil
}

func (h *handoff) Addr() net.Addr { return h.address }
