// Package connlimit bounds what callers can make an HTTP server hold.
//
// Until a handler calls [Authenticated], a connection and all that it has sent count
// against limits that all strangers share. Past one, the oldest stranger is evicted, and never
// the newcomer, so idle or slow connections cannot keep anyone out. Addresses play no part, since all callers may share a proxy's.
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
	// Strangers is the number of connections that have never carried an authenticated request.
	Strangers int
	// Idle is the number that have, but carry none now.
	Idle int
	// HeaderBytes is for all that those two kinds have sent, but for what [ReadAll] has taken. That is BodyBytes.
	HeaderBytes, BodyBytes int
	// OwnerRequests and OwnerBytes are for the requests under way of each owner that is named to [Authenticated].
	OwnerRequests, OwnerBytes int
}

// DefaultLimits leave this process most of its file descriptors.
func DefaultLimits() Limits {
	files := maxOpenFiles()
	return Limits{
		Strangers: int(min(4096, files/4)), Idle: int(min(8192, files/4)),
		HeaderBytes: 24 << 20, BodyBytes: 48 << 20,
		OwnerRequests: 8192, OwnerBytes: 512 << 20,
	}
}

const (
	// bodyGrace lets a burst of large bodies take turns, instead of evicting each other.
	bodyGrace = 2 * time.Second
	// maxGraces is how many of those a body can have, since each other body that finishes renews it.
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
	strangers, idle, active list.List
	owners                  map[string]usage
}

// NewListener also ends TLS, unless config is nil.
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
	l.moveLocked(c, &l.strangers)
	if l.tls != nil {
		return tlsConn{c}, nil
	}
	return c, nil
}

// Close also cuts every connection. [http.Server.Close] alone would wait, for
// each TLS client in turn that does not read, 5 seconds to send it an alert.
func (l *Listener) Close() error {
	err := l.Listener.Close()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conns := range []*list.List{&l.strangers, &l.idle, &l.active} {
		for place := conns.Front(); place != nil; place = place.Next() {
			place.Value.(*conn).socket.Close()
		}
	}
	return err
}

// moveLocked puts a connection at the end of a list, or with nil in none, and evicts the oldest of too many.
func (l *Listener) moveLocked(c *conn, to *list.List) {
	if c.list != nil {
		c.list.Remove(c.place)
	}
	c.list = to
	if to == nil {
		return
	}
	c.place = to.PushBack(c)
	if (to == &l.strangers && to.Len() > l.limits.Strangers) || (to == &l.idle && to.Len() > l.limits.Idle) {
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
