package egress

import (
	"io"
	"log"
	"net"
	"net/http"
	"time"
)

// discardLog drops net/http's messages about a guest's bad requests.
var discardLog = log.New(io.Discard, "", 0)

// serveHTTP serves one connection from a guest, and returns when it has ended.
func serveHTTP(conn net.Conn, handler http.Handler) {
	const timeout = 30 * time.Second
	listener := &singleConnListener{conn: conn, ended: make(chan struct{})}
	server := http.Server{
		Handler:        handler,
		ReadTimeout:    timeout,
		WriteTimeout:   timeout,
		MaxHeaderBytes: 16 << 10,
		ErrorLog:       discardLog,
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				close(listener.ended)
			}
		},
	}
	_ = server.Serve(listener) // always fails, at the second Accept
}

// singleConnListener is a listener that has a single connection.
type singleConnListener struct {
	conn     net.Conn
	accepted bool
	ended    chan struct{}
}

func (l *singleConnListener) Accept() (net.Conn, error) {
	if l.accepted {
		<-l.ended
		return nil, net.ErrClosed
	}
	l.accepted = true
	return l.conn, nil
}

func (l *singleConnListener) Addr() net.Addr { return l.conn.LocalAddr() }
func (l *singleConnListener) Close() error   { return nil }
