package egress

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/util/relay"
)

const (
	// maxPeekBytes is room for the largest ClientHello.
	maxPeekBytes       = 80 << 10
	tlsHandshakeRecord = 0x16
)

var (
	errPeekLimit = errors.New("the connection's first message is too long")

	httpMethods = []string{"GET ", "HEAD ", "POST ", "PUT ", "PATCH ", "DELETE ", "OPTIONS ", "CONNECT ", "TRACE ", "PRI "}
	requestLine = regexp.MustCompile(`(?i)^\S+[ \t].*[ \t]HTTP/\d`)
)

type halfCloser interface {
	net.Conn
	relay.Conn
}

// peekConn is a connection whose first bytes can be looked at, and are then read as usual.
type peekConn struct {
	halfCloser
	ahead []byte
}

func (c *peekConn) Read(p []byte) (int, error) {
	if len(c.ahead) == 0 {
		return c.halfCloser.Read(p)
	}
	n := copy(p, c.ahead)
	c.ahead = c.ahead[n:]
	if len(c.ahead) == 0 {
		c.ahead = nil // otherwise its array would last as long as the connection
	}
	return n, nil
}

// peek reads more bytes into ahead.
func (c *peekConn) peek() error {
	if len(c.ahead) >= maxPeekBytes {
		return errPeekLimit
	}
	c.ahead = slices.Grow(c.ahead, 4<<10)
	n, err := c.halfCloser.Read(c.ahead[len(c.ahead):cap(c.ahead)])
	c.ahead = c.ahead[:len(c.ahead)+n]
	return err
}

// sendsWithin reports whether something has come, or the connection has ended, before the time is up.
func (c *peekConn) sendsWithin(timeout time.Duration) bool {
	_ = c.SetReadDeadline(time.Now().Add(timeout)) // the read reports a closed connection
	failure, _ := errors.AsType[net.Error](c.peek())
	_ = c.SetReadDeadline(time.Time{})
	return failure == nil || !failure.Timeout()
}

// awaitEither returns once one side has sent something or hung up, and reports whether b has.
func awaitEither(a, b *peekConn) (bFirst bool) {
	woken := make(chan *peekConn, 2)
	for _, c := range []*peekConn{a, b} {
		go func() {
			_ = c.peek() // a permanent error recurs on the next read
			woken <- c
		}()
	}
	first := <-woken
	// These fail only on a closed connection, where no read waits.
	_, _ = a.SetReadDeadline(time.Unix(1, 0)), b.SetReadDeadline(time.Unix(1, 0))
	<-woken
	_, _ = a.SetReadDeadline(time.Time{}), b.SetReadDeadline(time.Time{})
	return first == b
}

func (c *peekConn) isTLS() bool { return len(c.ahead) > 0 && c.ahead[0] == tlsHandshakeRecord }

// isHTTP waits for more only while the bytes so far could start a request with a known method.
func (c *peekConn) isHTTP() (bool, error) {
	for {
		line, _, whole := bytes.Cut(bytes.TrimLeft(c.ahead, "\r\n"), []byte("\n"))
		text := string(line)
		undecided := !whole && slices.ContainsFunc(httpMethods, func(method string) bool {
			return strings.HasPrefix(method, text) || strings.HasPrefix(text, method)
		})
		if !undecided {
			return requestLine.MatchString(text), nil
		}
		if err := c.peek(); err != nil {
			return false, err
		}
	}
}

// serverName returns the SNI of a ClientHello, which may have none.
func (c *peekConn) serverName() (name string, err error) {
	parsed := false
	err = tls.Server(&lookahead{peekConn: c}, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		name, parsed = hello.ServerName, true
		return nil, io.EOF
	}}).Handshake()
	if parsed {
		return name, nil
	}
	return "", err
}

// lookahead reads from a connection without consuming anything, and discards writes.
type lookahead struct {
	*peekConn
	offset int
}

func (r *lookahead) Read(p []byte) (int, error) {
	if r.offset == len(r.ahead) {
		if err := r.peek(); err != nil {
			return 0, err
		}
	}
	n := copy(p, r.ahead[r.offset:])
	r.offset += n
	return n, nil
}

func (*lookahead) Write(p []byte) (int, error) { return len(p), nil }
