package stream_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"testing"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/ingress"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/util/relay"
)

// connect returns both ends of a connection to a port.
func (r *rig) connect() (caller, app relay.Conn) {
	t := r.t
	listener := testkit.Must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))(t)
	defer listener.Close()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel() // the connection must outlive it
	return testkit.Must(r.Connect(ctx, uint16(listener.Addr().(*net.TCPAddr).Port)))(t), testkit.Must(listener.AcceptTCP())(t)
}

// pass checks that what one end writes before it finishes reaches the other, with a clean end.
func pass(t *testing.T, from io.Writer, finish func() error, to io.Reader) {
	t.Helper()
	sent := randomBytes(8 << 20)
	written := inBackground(func() error {
		if _, err := from.Write(sent); err != nil {
			return err
		}
		return finish()
	})
	if got, err := io.ReadAll(to); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("got %d other bytes: %v", len(got), err)
	}
	testkit.Check(t, written())
}

func TestEachDirectionOfAPortEndsByItself(t *testing.T) {
	r := newRig(t, engine.Launch{})
	caller, app := r.connect()
	pass(t, caller, caller.CloseWrite, app)
	pass(t, app, app.Close, caller)
	caller.Close()

	caller, app = r.connect()
	defer app.Close()
	pass(t, app, app.CloseWrite, caller)
	pass(t, caller, caller.Close, app)
}

func TestClosingEitherEndOfAPortEndsTheOther(t *testing.T) {
	r := newRig(t, engine.Launch{})
	caller, app := r.connect()
	defer app.Close()
	read := inBackground(func() error {
		_, err := caller.Read(make([]byte, 1))
		return err
	})
	caller.Close()
	wantError(t, read(), net.ErrClosed)
	r.awaitNoCalls()

	caller, app = r.connect()
	defer caller.Close()
	app.Close()
	if _, err := io.Copy(caller, &endless{}); err == nil {
		t.Error("writes never failed")
	}
}

func TestAPortTellsACutFromAClose(t *testing.T) {
	r := newRig(t, engine.Launch{})
	_, err := r.Connect(t.Context(), closedPort)
	wantError(t, err, runtime.ErrRefused)
	for _, cut := range []func(){r.move, func() { r.owner.Load().kill(); r.restart() }, r.suspend} {
		caller, app := r.connect()
		cut()
		_, err := io.ReadAll(caller)
		wantError(t, err, ingress.ErrCut)
		caller.Close()
		app.Close()
	}
	_, err = r.Connect(t.Context(), closedPort)
	wantError(t, err, engine.ErrNotRunning)
}
