package stream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandpit/sandpit/internal/ingress"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/relay"
)

// lingerTime is how long an app has to read what was sent before its caller left.
const lingerTime = 30 * time.Second

// Connect is [ingress.Connect], made on the worker. Its context bounds only the call.
func (c Client) Connect(ctx context.Context, port uint16) (relay.Conn, error) {
	l, _, err := c.begin(ctx, call{Kind: portCall, Wait: Wait{Resume: true}, Port: port})
	if err != nil {
		return nil, err
	}
	return callersConn{newPortConn(l, l.listen())}, nil
}

// portConn is either end of a connection to a port.
type portConn struct {
	link *link
	data *io.PipeReader
	// drained is closed once Read has given all that there was.
	drained           chan struct{}
	draining, closing sync.Once
	writers           atomic.Int32
	ended             atomic.Bool
}

func newPortConn(l *link, in inbox) *portConn {
	return &portConn{link: l, data: in.data, drained: make(chan struct{})}
}

func (c *portConn) Read(p []byte) (int, error) {
	n, err := c.data.Read(p)
	if err != nil {
		c.draining.Do(func() { close(c.drained) })
	}
	switch {
	case errors.Is(err, io.ErrClosedPipe):
		err = net.ErrClosed
	case errors.Is(err, errLost):
		err = fmt.Errorf("%w, between the gateway and the worker", ingress.ErrCut)
	}
	return n, err
}

func (c *portConn) Write(p []byte) (int, error) {
	c.writers.Add(1)
	defer c.writers.Add(-1)
	if c.ended.Load() {
		return 0, net.ErrClosed
	}
	return c.link.Write(p)
}

func (c *portConn) CloseWrite() error { return c.end(nil) }

// end makes the peer's Read fail with that error, or with [io.EOF] for nil. Only the first call counts.
func (c *portConn) end(why error) error {
	if c.ended.Swap(true) {
		return nil
	}
	return c.link.send(done(why))
}

// Close does not wait. The peer hangs up once it has all that was written.
func (c *portConn) Close() error {
	c.closing.Do(func() {
		c.data.Close()
		c.ended.Store(true)
		if c.writers.Load() > 0 { // nothing else can interrupt them
			c.link.close()
		}
		go func() {
			_, _ = c.link.send(done(nil)), c.link.send(note{Closed: true}) // the peer may have hung up
		}()
	})
	return nil
}

// callersConn is the gateway's end.
type callersConn struct{ *portConn }

func (c callersConn) Close() error {
	go func() {
		bounded.Sleep(c.link.ctx, lingerTime)
		c.link.close()
	}()
	return c.portConn.Close()
}

func (s served) port(port uint16) error {
	app, err := ingress.Connect(s.ctx, s.vm.Handle(), port)
	if err != nil {
		return err
	}
	_ = s.send(note{Begun: true}) // a failure ends the relay
	gateway, left := newPortConn(s.link, s.inbox), make(chan struct{})
	context.AfterFunc(s.ctx, func() {
		bounded.ClosedWithin(gateway.drained, lingerTime)
		close(left)
	})
	relay.JoinUntil(appConn{app, gateway}, gateway, left, func() {})
	return nil
}

// appConn tells the gateway of a cut, which a relay would pass on as the app's own close.
type appConn struct {
	relay.Conn
	gateway *portConn
}

func (c appConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n == 0 && errors.Is(err, ingress.ErrCut) {
		_ = c.gateway.end(err) // it may have hung up
	}
	return n, err
}
