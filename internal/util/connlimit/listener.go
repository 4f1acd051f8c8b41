// Package connlimit bounds the connections and memory that callers can make an HTTP server hold.
//
// Until a handler calls [Authenticated], a connection and all that it has sent count against limits that all unauthenticated
// callers share. Past a limit, the oldest of them is evicted, never the newest, so idle or slow connections cannot keep
// anyone out. Addresses are ignored, since all callers may be behind one proxy.
package connlimit

import (
	"container/list"
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Limits are for one listener.
type Limits struct {
	// Unauthenticated is the number of connections that have never carried an authenticated request.
	Unauthenticated int
	// Idle is the number of connections that have carried an authenticated request, but carry none now.
	Idle int
	// BodyBytes bounds what [ReadAll] has read from those two kinds of connection. HeaderBytes bounds all their other bytes.
	HeaderBytes, BodyBytes int
	// OwnerRequests and OwnerBytes bound the requests in progress of each owner that is passed to [Authenticated].
	OwnerRequests, OwnerBytes int
}

// DefaultLimits leave this process most of its file descriptors.
func DefaultLimits() Limits {
	files := maxOpenFiles()
	return Limits{
		Unauthenticated: int(min(4096, files/4)), Idle: int(min(8192, files/4)),
		HeaderBytes: 24 << 20, BodyBytes: 48 << 20,
		OwnerRequests: 8192, OwnerBytes: 512 << 20,
	}
}

const (
	// bodyGrace lets a burst of large bodies take turns, instead of evicting each other.
	bodyGrace = 2 * time.Second
	// maxGraces bounds how often a body's grace period is renewed, which happens whenever another body finishes.
	maxGraces = 10
)

// Listener accepts connections within its limits.
type Listener struct {
	net.Listener
	tls             *tls.Config
	limits          Limits
	log             *slog.Logger
	warnings        rate.Sometimes
	headers, bodies budget

	mu sync.Mutex
	// Each open connection is in one of these, oldest first.
	unauthenticated, idle, active list.List
	owners                        map[string]usage
}

// NewListener wraps inner. It also terminates TLS, unless config is nil.
func NewListener(inner net.Listener, config *tls.Config, limits Limits, log *slog.Logger) *Listener {
	if config != nil {
		config = config.Clone()
		config.NextProtos = []string{"h2", "http/1.1"}
	}
	return &Listener{
		Listener: inner, tls: config, limits: limits, log: log, warnings: rate.Sometimes{Interval: time.Minute},
		headers: budget{limit: limits.HeaderBytes}, bodies: budget{limit: limits.BodyBytes, grace: bodyGrace},
		owners: map[string]usage{},
	}
}

// Serve is [http.Server.Serve]. It wraps the server's handler, and sets its hooks.
func (l *Listener) Serve(server *http.Server) error {
	server.Handler = track(server.Handler)
	server.HTTP2 = &http.HTTP2Config{MaxReadFrameSize: maxFrameBytes} // net/http allocates a frame before it arrives
	server.ConnContext = func(ctx context.Context, c net.Conn) context.Context {
		return context.WithValue(ctx, connKey{}, connOf(c))
	}
	server.ConnState = func(c net.Conn, state http.ConnState) {
		switch state {
		case http.StateActive:
			connOf(c).ahead.reset(true)
		case http.StateIdle:
			connOf(c).becameIdle()
		case http.StateClosed, http.StateHijacked:
			l.headers.close(&connOf(c).account)
		}
	}
	return server.Serve(l)
}

// Accept makes room for the new connection, if it must.
func (l *Listener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := newConn(l, socket)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.moveLocked(c, &l.unauthenticated)
	if l.tls != nil {
		return tlsConn{c}, nil
	}
	return c, nil
}

// Close also closes every connection. [http.Server.Close] alone would wait 5 seconds for each TLS client that does not read
// its alert.
func (l *Listener) Close() error {
	err := l.Listener.Close()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conns := range []*list.List{&l.unauthenticated, &l.idle, &l.active} {
		for place := conns.Front(); place != nil; place = place.Next() {
			place.Value.(*conn).socket.Close()
		}
	}
	return err
}

// moveLocked moves a connection to the end of a list, or out of all lists if to is nil. If the list is then too long, it
// evicts the oldest.
func (l *Listener) moveLocked(c *conn, to *list.List) {
	if c.list != nil {
		c.list.Remove(c.place)
	}
	c.list = to
	if to == nil {
		return
	}
	c.place = to.PushBack(c)
	if (to == &l.unauthenticated && to.Len() > l.limits.Unauthenticated) || (to == &l.idle && to.Len() > l.limits.Idle) {
		oldest := to.Front().Value.(*conn)
		l.moveLocked(oldest, nil)
		oldest.evict()
	}
}

func (l *Listener) warn() {
	l.warnings.Do(func() {
		l.log.Warn("too many connections or bytes await authentication, so the oldest are being refused")
	})
}
