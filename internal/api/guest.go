package api

import (
	"net/http"
	"time"

	"github.com/sandpit/sandpit/internal/api/guestcalls"
	"github.com/sandpit/sandpit/internal/api/guestfault"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/engine"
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
		return guestfault.Of(vm, rt.Serve(w, guestcalls.Call{
			Request: c.request, Operation: rt.Name, Guest: vm, Heartbeat: heartbeatInterval,
			Started:   func(commandID string) { c.Resource = vm.ID + "/" + commandID },
			LateError: func(err error) *wire.Error { return lateError(c, vm, err) },
		}))
	}
}

// lateError is for a reply that has begun.
func lateError(c call, vm *engine.Handle, err error) *wire.Error {
	refusal, message := c.explain(guestfault.Of(vm, err))
	return &wire.Error{Name: refusal.name, Message: message}
}
