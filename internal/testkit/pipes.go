package testkit

import (
	"context"
	"net"
)

// Pipes is a listener in memory, so that a server can run on a fake clock. It accepts what is sent to it.
type Pipes chan net.Conn

// Dial returns one end of a pipe, once the other has been accepted.
func (l Pipes) Dial(context.Context, string, string) (net.Conn, error) {
	ours, theirs := net.Pipe()
	l <- theirs
	return ours, nil
}

func (l Pipes) Accept() (net.Conn, error) {
	if conn, ok := <-l; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l Pipes) Close() error { close(l); return nil }

func (Pipes) Addr() net.Addr { return &net.TCPAddr{} }
