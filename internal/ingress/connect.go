package ingress

import (
	"context"
	"errors"
	"io"
	"net"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/relay"
)

// ErrCut ends a connection that a suspend, a copy or the MicroVM's end has closed.
var ErrCut = errors.New("the connection was cut")

// OpensPorts reports whether a MicroVM's ingress connectors let anything reach its ports.
func OpensPorts(vm *engine.Handle) bool {
	has := func(name string) bool { return arn.HasConnector(vm.IngressConnectors, name) }
	return !has(arn.NoIngress) && (has(arn.HTTPIngress) || has(arn.AllIngress))
}

// Connect opens a TCP connection to a port of the guest. It wakes the MicroVM, and keeps it awake, as the endpoint's traffic does.
func Connect(ctx context.Context, handle *engine.Handle, port uint16) (relay.Conn, error) {
	vm, isLocal := handle.Driver.(*engine.MicroVM)
	if !isLocal {
		return handle.Driver.(Remote).Connect(ctx, port)
	}
	defer vm.KeepAwake()()
	delivered, err := admit(ctx, vm)
	if err != nil {
		return nil, err
	}
	defer delivered() // it may never end, so no snapshot waits for it
	conn, err := dial(ctx, vm, port)
	if err != nil {
		return nil, err
	}
	return portConn{conn.(activeConn)}, nil
}

type portConn struct{ activeConn }

// Read tells a cut from the app's own close, which look the same at the socket.
func (c portConn) Read(p []byte) (int, error) {
	n, err := c.activeConn.Read(p)
	if err == nil || errors.Is(err, net.ErrClosed) {
		return n, err
	}
	end, open := c.vm.BeginRequest()
	if !open {
		return n, ErrCut
	}
	end()
	return n, io.EOF
}

func (c portConn) CloseWrite() error {
	if half, ok := c.Conn.(relay.Conn); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
