package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/sandpit/sandpit/internal/api/caller"
	"github.com/sandpit/sandpit/internal/util/tunnel"
)

// keepAliveInterval is below the minute for which common proxies keep a quiet connection.
const keepAliveInterval = 25 * time.Second

// ErrPortClosed is a port of the MicroVM on which nothing listens.
var ErrPortClosed = errors.New("nothing listens on the port")

// Dial opens a TCP connection to a port on the MicroVM's loopback. As with [net.Dialer.DialContext], ctx bounds only the dial.
// It fails with [ErrPortClosed], [ErrNotRunning], [ErrTerminated] or, on AWS, [ErrUnsupported].
//
// The connection has the CloseWrite method of a [net.TCPConn]. A suspend, a fork or a save cuts it,
// and Read then fails with [ErrInterrupted].
func (vm *MicroVM) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	if vm.client.onAWS(ctx) {
		return nil, sentinelError{errors.New("AWS has no such call: its endpoints carry only HTTP, so plain TCP needs `sandpit dev` or `sandpit serve`"), ErrUnsupported}
	}
	socket, err := vm.client.ownRoutes().OpenSocket(ctx, vm.path(fmt.Sprint("/ports/", port)))
	if err != nil {
		return nil, withSentinel(err)
	}
	conn := tunnel.New(socket)
	conn.KeepAlive(keepAliveInterval)
	return portConn{conn}, nil
}

// portConn makes the server's reason for a cut match its sentinel.
type portConn struct{ *tunnel.Conn }

func (c portConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	return n, cutAsRefusal(err)
}

func (c portConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	return n, cutAsRefusal(err)
}

func cutAsRefusal(err error) error {
	if why, ok := errors.AsType[*tunnel.CutError](err); ok {
		return withSentinel(caller.NewRefusal(why.Name, why.Message))
	}
	return err
}
