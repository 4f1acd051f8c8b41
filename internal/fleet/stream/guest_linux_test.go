package stream_test

import (
	"context"
	"net"
	"sync"
	"sync/atomic"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/agent"
	"github.com/sandpit/sandpit/internal/guest/tree"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/fake"
	"github.com/sandpit/sandpit/internal/runtime/initclient"
	"github.com/sandpit/sandpit/internal/util/relay"
)

// theInit is the real one, in this process, whose commands and files are this machine's. There is one, since it reaps every child.
var theInit = sync.OnceValue(func() func(relay.Conn) {
	return agent.Beside(guest.App{WorkingDir: "/", AllCapabilities: true}, tree.Owner{})
})

// hostRuntime has fake guests that share theInit, so a command outlives a move as it would in a snapshot. Their ports are the loopback's.
type hostRuntime struct {
	*fake.Runtime
	// connections counts those to the init that are open.
	connections *atomic.Int32
}

func (r hostRuntime) Restore(ctx context.Context, spec runtime.Spec, dir string) (runtime.Savable, error) {
	return r.wrap(r.Runtime.Restore(ctx, spec, dir))
}

func (r hostRuntime) Adopt(ctx context.Context, id string) (runtime.Savable, error) {
	return r.wrap(r.Runtime.Adopt(ctx, id))
}

func (r hostRuntime) wrap(inner runtime.Savable, err error) (runtime.Savable, error) {
	if err != nil {
		return nil, err
	}
	g := &hostGuest{fakeGuest: fakeGuest{inner.(runtime.Persistent)}}
	g.Connect = func(context.Context) (initclient.Conn, error) {
		ours, theirs := net.Pipe()
		r.connections.Add(1)
		go func() {
			defer r.connections.Add(-1)
			theInit()(pipe{theirs})
		}()
		g.open.Store(ours, nil)
		return pipe{ours}, nil
	}
	return g, nil
}

type pipe struct{ net.Conn }

func (pipe) CloseWrite() error { return nil }

// fakeGuest puts its methods one level deeper than the client's, which so take their place.
type fakeGuest struct{ runtime.Persistent }

type hostGuest struct {
	fakeGuest
	initclient.Client
	open sync.Map
}

func (g *hostGuest) Dial(_ context.Context, port uint16) (net.Conn, error) {
	if port == closedPort {
		return nil, runtime.ErrRefused
	}
	conn, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(port)})
	if err != nil {
		return nil, err
	}
	g.open.Store(readHalf{conn}, nil)
	return conn, nil
}

// readHalf closes a connection as if the guest had.
type readHalf struct{ *net.TCPConn }

func (c readHalf) Close() error { return c.CloseRead() }

const closedPort = 1

func (g *hostGuest) ApplyLaunch(context.Context, guest.Launch) error { return nil }

func (g *hostGuest) cut() {
	for conn := range g.open.Range {
		conn.(net.Conn).Close()
	}
}

func (g *hostGuest) Snapshot(ctx context.Context, dir string) error {
	g.cut()
	return g.Persistent.Snapshot(ctx, dir)
}

func (g *hostGuest) Detach() {
	g.cut()
	g.Persistent.Detach()
}

func (g *hostGuest) Stop() {
	g.cut()
	g.Persistent.Stop()
}
