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
	// evictTimeout is how long an evicted client has to take its refusal.
	evictTimeout = 100 * time.Millisecond

	refusal = "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nRetry-After: 1\r\nContent-Type: text/plain\r\n\r\n" +
		"The server holds too many unfinished requests, and this was the oldest. Send it again.\n"
)

// errEvicted is of the kind to which net/http makes no reply of its own.
var errEvicted = &net.OpError{Op: "read", Err: net.ErrClosed}

type connKey struct{}

// conn is a connection as net/http sees it, above any TLS.
type conn struct {
	net.Conn
	socket   net.Conn
	listener *Listener
	account  account
	// http2 is for the goroutine that reads. It is nil once there is nothing to learn from it.
	http2 *http2Meter
	ahead readAhead

	// authenticated counts such requests under way. While there is one, nothing is charged.
	authenticated atomic.Int32
	// handlers counts all its requests under way.
	handlers atomic.Int32
	// known is set once there has been one.
	known atomic.Bool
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
		if c.authenticated.Load() > 0 { // one of its streams was meanwhile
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

// parsedCost is what net/http will make of some bytes, beyond their own length.
func (c *conn) parsedCost(p []byte) int {
	if c.http2 != nil {
		cost, mayBeHTTP2 := c.http2.measure(p)
		if c.http2.started() {
			c.isHTTP2.Store(true)
		}
		if mayBeHTTP2 && !c.known.Load() {
			return cost
		}
		c.http2 = nil
	}
	if c.isHTTP2.Load() || c.busy.Load() {
		return 0
	}
	return fieldBytes * bytes.Count(p, []byte("\n"))
}

// becameIdle is for when net/http has let go of all its requests.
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

// Close tells an evicted client why, if the protocol has a place for that.
func (c *conn) Close() error {
	if c.closing.Swap(true) {
		return nil
	}
	c.ahead.reset(false)
	if c.evicted.Load() && c.canRefuse() {
		_, _ = io.WriteString(c.Conn, refusal) // it is closed all the same
	}
	err := c.Conn.Close()
	c.listener.mu.Lock()
	defer c.listener.mu.Unlock()
	c.listener.moveLocked(c, nil)
	return err
}

// canRefuse is false for a known connection too, since a client's pool expects a silent close.
func (c *conn) canRefuse() bool {
	return !c.handshaking.Load() && !c.isHTTP2.Load() && !c.busy.Load() && !c.known.Load()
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

// tlsConn has the methods by which net/http knows TLS.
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
