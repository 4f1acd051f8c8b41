package api

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"

	"github.com/coder/websocket"

	"github.com/sandpit/sandpit/internal/api/guestfault"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/ingress"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/fault"
	"github.com/sandpit/sandpit/internal/util/relay"
	"github.com/sandpit/sandpit/internal/util/tunnel"
)

// portRoutes reach the ports of a MicroVM without its endpoint's token.
func (s *server) portRoutes() []route {
	const microVM = wire.Prefix + "/microvms/{microvm}"
	return []route{
		{Operation: own(control.OpConnect, http.MethodGet, microVM+"/ports/{port}"), serve: s.connectPort, limitedKeys: true, streamed: true, audited: true},
		{Operation: own(control.OpCreatePreview, http.MethodPost, microVM+"/previews"), serve: replying(s.createPreview), limitedKeys: true, audited: true},
		{Operation: own(control.OpListPreviews, http.MethodGet, microVM+"/previews"), serve: replying(s.listPreviews), limitedKeys: true, audited: true},
		{Operation: own(control.OpRevokePreview, http.MethodDelete, microVM+"/previews/{preview}"), serve: replying(s.revokePreview), limitedKeys: true, audited: true},
	}
}

// connectPort dials before it takes the WebSocket, so that a failure is an error like any other.
func (s *server) connectPort(w http.ResponseWriter, c call) error {
	ctx := c.request.Context()
	port, _ := strconv.Atoi(c.request.PathValue("port")) // what is no number is out of range
	vm, err := s.Control.AllowPort(ctx, c.Call, c.request.PathValue("microvm"), port)
	if err != nil {
		return err
	}
	if !strings.EqualFold(c.request.Header.Get("Upgrade"), "websocket") {
		return fault.Invalid.Errorf("This call must open a WebSocket. If it did, a proxy in front of the server does not pass WebSockets on.")
	}
	app, err := ingress.Connect(ctx, vm, uint16(port))
	if errors.Is(err, runtime.ErrRefused) {
		return fault.Conflict.Named(wire.PortClosed, "Nothing listens on port %d of the MicroVM %s. Start a server there, on 127.0.0.1 or on every address.", port, vm.ID)
	}
	if err != nil {
		return guestfault.Of(vm, err)
	}
	defer app.Close()
	socket, err := websocket.Accept(w, c.request, nil)
	if err != nil {
		return nil // it has answered
	}
	caller := tunnel.New(socket)
	cut := func(err error) { caller.Cut(tunnel.CutError(*lateError(c, vm, err))) }
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		select {
		case <-ctx.Done():
		case <-caller.Finished():
		}
	}()
	relay.JoinUntil(watchedConn{app, func() { cut(whyCut(vm)) }}, caller, ended, func() {
		if ctx.Err() != nil {
			cut(context.Cause(ctx))
		}
	})
	return nil
}

// watchedConn reports that it was cut.
type watchedConn struct {
	relay.Conn
	wasCut func()
}

func (c watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if errors.Is(err, ingress.ErrCut) {
		c.wasCut()
	}
	return n, err
}

func whyCut(vm *engine.Handle) error {
	if !vm.Status().State.IsLive() {
		return fault.Conflict.Named(wire.Terminated, "The MicroVM %s terminated during the connection.", vm.ID)
	}
	return fault.Conflict.Named(wire.Interrupted, "The MicroVM %s was suspended, forked or saved, which closes its connections. Connect again.", vm.ID)
}
