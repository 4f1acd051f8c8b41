package forward

import (
	"bytes"
	"errors"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/relay"
)

const (
	// pause is how long a client may be silent before it is taken to be waiting for the server.
	pause = 100 * time.Millisecond
	// maxLineBytes is beyond the longest request line that common servers take, so no page can pass a request off as plain TCP.
	maxLineBytes = 2 << 20
	chunkBytes   = 32 << 10
)

// sorter tells HTTP from other protocols, by which end speaks first and what it says.
type sorter struct {
	dial      func() (relay.Conn, error)
	serveHTTP func(net.Conn)
	warn      func(error)
	// sawHTTP spares a web server the silent connections that browsers open ahead of need.
	sawHTTP atomic.Bool
}

func (s *sorter) sort(local *net.TCPConn) {
	fromClient := readFirst(local)
	var remote relay.Conn
	if !bounded.ClosedWithin(fromClient.done, pause) && !s.sawHTTP.Load() {
		dialled, err := s.dial()
		if err != nil && !bounded.ClosedWithin(fromClient.done, patienceAfter(err)) {
			s.warn(err)
			local.Close()
			return
		}
		if err == nil {
			fromServer := readFirst(dialled)
			remote = fromServer
			select {
			case <-fromClient.done: // it may be a browser after all, which must not get plain TCP
			case <-fromServer.done:
				s.relay(fromClient, fromServer)
				return
			}
		}
	}

	<-fromClient.done
	var isHTTP bool
	if fromClient.data, isHTTP = readRequestLine(local, fromClient.data); len(fromClient.data) > 0 {
		s.sawHTTP.Store(isHTTP)
	}
	switch {
	case isHTTP:
		if remote != nil {
			go remote.Close()
		}
		s.serveHTTP(httpConn{local, fromClient})
	case remote != nil:
		s.relay(fromClient, remote)
	case len(fromClient.data) == 0 && s.sawHTTP.Load():
		local.Close()
	default:
		s.join(fromClient)
	}
}

// patienceAfter is how long a silent client may still take to send a request, once plain TCP has failed. AWS has only HTTP.
func patienceAfter(err error) time.Duration {
	if errors.Is(err, client.ErrUnsupported) {
		return 10 * time.Second
	}
	return pause
}

func (s *sorter) join(local relay.Conn) {
	remote, err := s.dial()
	if err != nil {
		s.warn(err)
		local.Close()
		return
	}
	s.relay(local, remote)
}

func (s *sorter) relay(local, remote relay.Conn) { relay.Join(local, watched{remote, s.warn}) }

// watched tells why it was cut.
type watched struct {
	relay.Conn
	warn func(error)
}

func (c watched) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err != nil && err != io.EOF && !errors.Is(err, net.ErrClosed) {
		c.warn(err)
	}
	return n, err
}

// peeked is a connection whose first bytes are read ahead. An error of that read comes again at the next.
type peeked struct {
	relay.Conn
	// done is closed once data is set.
	done chan struct{}
	data []byte
}

func readFirst(conn relay.Conn) *peeked {
	c := &peeked{Conn: conn, done: make(chan struct{})}
	go func() {
		chunk := make([]byte, chunkBytes)
		n, _ := conn.Read(chunk)
		c.data = chunk[:n]
		close(c.done)
	}()
	return c
}

func (c *peeked) Read(p []byte) (int, error) {
	<-c.done
	if len(c.data) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.data)
	c.data = c.data[n:]
	return n, nil
}

// httpConn is a peeked connection for net/http.
type httpConn struct {
	net.Conn
	peeked *peeked
}

func (c httpConn) Read(p []byte) (int, error) { return c.peeked.Read(p) }
func (c httpConn) CloseWrite() error          { return c.peeked.CloseWrite() }

// readRequestLine reads on until it can tell whether data begins a request of HTTP/1, and returns all that has been read.
func readRequestLine(conn net.Conn, data []byte) (_ []byte, isHTTP bool) {
	defer func() { _ = conn.SetReadDeadline(time.Time{}) }()
	for chunk := make([]byte, chunkBytes); ; {
		isHTTP, certain := beginsRequest(data)
		if certain || len(data) > maxLineBytes {
			return data, isHTTP
		}
		_ = conn.SetReadDeadline(time.Now().Add(pause))
		n, _ := conn.Read(chunk)
		if n == 0 {
			return data, isHTTP
		}
		data = append(data, chunk[:n]...)
	}
}

// beginsRequest looks for "METHOD /path HTTP/1.x". A line that is not whole counts if it has got as far as the slash.
func beginsRequest(data []byte) (likely, certain bool) {
	methodBytes := slices.IndexFunc(data, func(b byte) bool { return !httpguts.IsTokenRune(rune(b)) })
	if methodBytes < 0 {
		return false, false
	}
	rest := data[methodBytes:]
	if methodBytes == 0 || rest[0] != ' ' {
		return false, true
	}
	if line, _, whole := bytes.Cut(rest, []byte("\n")); whole {
		return bytes.Contains(line, []byte(" HTTP/1.")), true
	}
	return bytes.HasPrefix(rest, []byte(" /")), false
}
