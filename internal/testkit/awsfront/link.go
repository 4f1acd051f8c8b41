package awsfront

import (
	"bufio"
	"cmp"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// Link spoils connections. The zero value is a good one.
type Link struct {
	// BytesPerSecond limits each way, and DropAfter cuts a connection once it has carried so many bytes. Zero is no limit.
	BytesPerSecond, DropAfter atomic.Int64
	// Sent counts the bytes from clients.
	Sent atomic.Int64

	conns sync.Map
}

// Drop cuts every open connection.
func (l *Link) Drop() {
	for conn := range l.conns.Range {
		conn.(*linkConn).Close()
	}
}

// Stall has every open connection swallow what it is given, and tells neither end.
func (l *Link) Stall() {
	for conn := range l.conns.Range {
		conn.(*linkConn).stalled.Store(true)
	}
}

// linkWriter gives a proxy a spoilt connection for a WebSocket.
type linkWriter struct {
	http.ResponseWriter
	link *Link
}

func (w linkWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	spoilt := &linkConn{Conn: conn, link: w.link}
	w.link.conns.Store(spoilt, nil)
	return spoilt, buffered, nil
}

type linkConn struct {
	net.Conn
	link    *Link
	carried atomic.Int64
	stalled atomic.Bool
}

// pass returns how many of n bytes get through.
func (c *linkConn) pass(n int) (int, error) {
	if rate := c.link.BytesPerSecond.Load(); rate > 0 {
		time.Sleep(time.Duration(n) * time.Second / time.Duration(rate))
	}
	if total, limit := c.carried.Add(int64(n)), c.link.DropAfter.Load(); limit > 0 && total > limit {
		return n - min(n, int(total-limit)), net.ErrClosed
	}
	return n, nil
}

func (c *linkConn) Read(p []byte) (int, error) {
	for {
		n, err := c.Conn.Read(p)
		if err != nil {
			return 0, err
		}
		if c.link.Sent.Add(int64(n)); !c.stalled.Load() {
			return c.pass(n)
		}
	}
}

func (c *linkConn) Write(p []byte) (int, error) {
	if c.stalled.Load() {
		return len(p), nil
	}
	n, cut := c.pass(len(p))
	n, err := c.Conn.Write(p[:n])
	return n, cmp.Or(err, cut)
}

func (c *linkConn) Close() error {
	c.link.conns.Delete(c)
	return c.Conn.Close()
}
