package api

import (
	"errors"
	"net/http"
	"time"

	"github.com/sandpit/sandpit/internal/api/guestcalls"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// heartbeatInterval keeps proxies from closing a quiet stream.
const heartbeatInterval = 20 * time.Second

// guestRoutes run commands and move files in a MicroVM.
func (s *server) guestRoutes() (routes []route) {
	for _, rt := range guestcalls.Routes {
		routes = append(routes, route{
			Operation: own(rt.Name, rt.Method, wire.Prefix+"/microvms/{microvm}"+rt.Path), serve: s.inGuest(rt), limitedKeys: true,
			streamed: true,             // each may have to wait for a resume, or for the guest
			audited:  !rt.PerKeystroke, // the audit must not keep the timing of keys
		})
	}
	return routes
}

func (s *server) inGuest(rt guestcalls.Route) func(http.ResponseWriter, call) error {
	return func(w http.ResponseWriter, c call) error {
		vm, err := s.Control.Find(c.Call, c.request.PathValue("microvm"))
		if err != nil {
			return err
		}
		return guestFault(vm, rt.Serve(w, guestcalls.Call{
			Request: c.request, Operation: rt.Name, Guest: vm, Heartbeat: heartbeatInterval,
			Started:   func(commandID string) { c.Resource = vm.ID + "/" + commandID },
			LateError: func(err error) *wire.Error { return lateError(c, vm, err) },
		}))
	}
}

// guestFault gives each way in which a call into a guest fails an error of its own.
func guestFault(vm *engine.MicroVM, err error) error {
	err = guestcalls.Refusal(err)
	switch ended, ok := errors.AsType[*engine.EndedError](err); {
	case ok:
		return guestcalls.Terminated(vm.ID, ended.Reason, ended.MidCall)
	case errors.Is(err, engine.ErrNotRunning):
		return guestcalls.NotRunning(vm.ID)
	case errors.Is(err, engine.ErrInterrupted):
		return fault.Conflict.Named(wire.Interrupted, "The MicroVM %s was suspended or forked during the transfer. Try again.", vm.ID)
	}
	return err
}

// lateError is for a reply that has begun.
func lateError(c call, vm *engine.MicroVM, err error) *wire.Error {
	refusal, message := c.explain(guestFault(vm, err))
	return &wire.Error{Name: refusal.name, Message: message}
}
