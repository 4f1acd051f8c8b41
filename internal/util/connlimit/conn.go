package connlimit

import (
	"bytes"
	"container/list"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"
)

const (
	// evictTimeout is how long an evicted client has to read its 503 reply.
	evictTimeout = 100 * time.Millisecond

	evictedReply = "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nRetry-After: 1\r\nContent-Type: text/plain\r\n\r\n" +
		"The server holds too many unfinished requests, and this was the oldest. Send it again.\n"
)

// errEvicted is a read error, because net/http sends no reply of its own for those.
var errEvicted = &net.OpError{Op: "read", Err: net.ErrClosed}

type connKey struct{}

// conn is a connection as net/http sees it, above any TLS.
type conn struct {
	net.Conn
	socket   net.Conn
	listener *Listener
	account  account
	// http2 belongs to the reading goroutine. It is nil once the connection is authenticated, or is known not to be HTTP/2.
	http2 *http2Meter
	ahead readAhead

	// authenticated counts the authenticated requests in progress. While there is one, nothing is charged.
	authenticated atomic.Int32
	// handlers counts all requests in progress.
	handlers atomic.Int32
	// wasAuthenticated is set once any request has been authenticated.
	wasAuthenticated atomic.Bool
	// busy is set from when a handler gets an HTTP/1 request until its reply has been sent.
	busy atomic.Bool
	// handshaking is set until TLS is ready.
	handshaking               atomic.Bool
	isHTTP2, evicted, closing atomic.Bool

	// The listener's mutex guards these. list is nil once the connection is evicted or closed.
	list  *list.List
	place *list.Element
}

func newConn(l *Listener, socket net.Conn) *conn {
	c := &conn{socket: socket, listener: l, http2: &http2Meter{}}
	c.account.evict = c.evict
	c.ahead.changed = make(chan struct{}, 1)
	c.Conn = meteredSocket{socket, c}
	if l.tls != nil {
		c.Conn = tls.Server(c.Conn, l.tls)
		c.handshaking.Store(true)
	}
	return c
}

func connOf(c net.Conn) *conn {
	if secure, ok := c.(tlsConn); ok {
		return secure.conn
	}
	return c.(*conn)
}

// charge reports whether the connection may go on.
func (c *conn) charge(cost int) bool {
	if cost != 0 && c.authenticated.Load() == 0 {
		c.listener.headers.add(&c.account, cost)
		if c.authenticated.Load() > 0 { // a stream was authenticated meanwhile
			c.listener.headers.shrink(&c.account, 0)
		}
	}
	return !c.evicted.Load()
}

func (c *conn) Read(p []byte) (int, error) {
	if c.isHTTP2.Load() && c.authenticated.Load() == 0 {
		c.ahead.wait()
	}
	n, err := c.Conn.Read(p)
	c.ahead.bytes.Add(int64(n))
	if !c.charge(c.parsedCost(p[:n])) {
		return 0, errEvicted
	}
	return n, err
}

// parsedCost estimates the memory that net/http needs to parse p, beyond p's own length.
func (c *conn) parsedCost(p []byte) int {
	if c.http2 != nil {
		cost, mayBeHTTP2 := c.http2.measure(p)
		if c.http2.started() {
			c.isHTTP2.Store(true)
		}
		if mayBeHTTP2 && !c.wasAuthenticated.Load() {
			return cost
		}
		c.http2 = nil
	}
	if c.isHTTP2.Load() || c.busy.Load() {
		return 0
	}
	return fieldBytes * bytes.Count(p, []byte("\n"))
}

// becameIdle is called when net/http has finished all of the connection's requests.
func (c *conn) becameIdle() {
	if c.isHTTP2.Load() {
		c.ahead.reset(false)
		c.listener.headers.shrink(&c.account, http2RetainedBytes)
		return
	}
	c.listener.headers.shrink(&c.account, 0)
	c.busy.Store(false)
}

func (c *conn) evict() {
	c.evicted.Store(true)
	time.AfterFunc(evictTimeout, func() { c.socket.Close() })
	go func() {
		c.Close()
		c.listener.warn()
	}()
}

// Close sends an evicted client a 503, if the protocol allows one at this point.
func (c *conn) Close() error {
	if c.closing.Swap(true) {
		return nil
	}
	c.ahead.reset(false)
	if c.evicted.Load() && c.canSend503() {
		_, _ = io.WriteString(c.Conn, evictedReply) // it is closed either way
	}
	err := c.Conn.Close()
	c.listener.mu.Lock()
	defer c.listener.mu.Unlock()
	c.listener.moveLocked(c, nil)
	return err
}

// canSend503 reports whether a 503 may be sent. A connection that was authenticated is in a client's pool, which expects a
// silent close.
func (c *conn) canSend503() bool {
	return !c.handshaking.Load() && !c.isHTTP2.Load() && !c.busy.Load() && !c.wasAuthenticated.Load()
}

// CloseWrite lets net/http finish a reply before it closes, and a proxy pass on a half-close.
func (c *conn) CloseWrite() error {
	half, ok := c.Conn.(interface{ CloseWrite() error })
	if !ok {
		half, ok = c.socket.(interface{ CloseWrite() error })
	}
	if !ok {
		return errors.ErrUnsupported
	}
	return half.CloseWrite()
}

// tlsConn has the methods by which net/http recognises a TLS connection.
type tlsConn struct{ *conn }

func (c tlsConn) ConnectionState() tls.ConnectionState { return c.Conn.(*tls.Conn).ConnectionState() }

func (c tlsConn) HandshakeContext(ctx context.Context) error {
	err := c.Conn.(*tls.Conn).HandshakeContext(ctx)
	c.isHTTP2.Store(c.ConnectionState().NegotiatedProtocol == "h2")
	c.handshaking.Store(err != nil)
	return err
}

// meteredSocket is below TLS, so that a handshake counts too.
type meteredSocket struct {
	net.Conn
	owner *conn
}

func (s meteredSocket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if !s.owner.charge(n) {
		return 0, errEvicted
	}
	return n, err
}
