package api

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"

	"github.com/sandpit/sandpit/internal/api/model"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/aws/sigv4"
	"github.com/sandpit/sandpit/internal/util/connlimit"
	"github.com/sandpit/sandpit/internal/util/fault"
	"github.com/sandpit/sandpit/internal/util/paced"
)

// route is one operation, AWS's or our own, with what the gate must know of it.
type route struct {
	*model.Operation
	// serve writes nothing if it fails.
	serve func(http.ResponseWriter, call) error
	// limitedKeys opens it to keys that are confined, or limited to some images. It must then find images by [control.Service.ImageARN], and MicroVMs by [control.Service.Find].
	limitedKeys bool
	// streamed is for a WebSocket or a long body or reply: see [auth.Body].
	streamed bool
	// audited is set for whatever changes something or grants access.
	audited bool
}

// gate is the only way to a route. It authenticates the caller, and sees that the call is audited.
func (s *server) gate(rt route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		id := requestID(w)
		r, body := paced.Request(w, r, rt.streamed)
		caller, err := s.authenticate(r, rt)
		if err != nil {
			s.refuseUnauthenticated(w, r, rt, err)
			return
		}
		body.Admit()
		ctx, stop := s.Keys.UntilRevoked(r.Context(), caller.Key, body.Cut)
		defer stop()
		c := s.callOf(rt.Operation, r.WithContext(ctx), caller)
		c.explain = func(err error) (apiError, string) { return s.explain(c, id, err) }
		defer logPanic(c)

		outcome := "ok"
		if err := serveCall(w, c, rt); err != nil {
			refusal, _ := c.explain(err)
			refusal.write(w)
			outcome = refusal.name
		}
		if rt.audited {
			s.Control.Audit(c.Call, outcome) // unless the call got as far as a method that audits itself
		}
	}
}

func serveCall(w http.ResponseWriter, c call, rt route) error {
	if err := connlimit.Authenticated(c.request.Context(), c.Caller.Owner()); err != nil {
		return err
	}
	if c.Caller.Limited() && !rt.limitedKeys {
		return c.NotAuthorized(cmp.Or(c.Resource, "*"))
	}
	return rt.serve(w, c)
}

// logPanic leaves it to net/http to break the connection, since a reply may have begun.
func logPanic(c call) {
	if cause := recover(); cause != nil {
		c.explain(fmt.Errorf("panic: %v\n%s", cause, debug.Stack()))
		panic(cause)
	}
}

func (s *server) authenticate(r *http.Request, rt route) (auth.Caller, error) {
	if s.Keys == nil {
		return auth.Caller{}, nil
	}
	return s.Keys.Authenticate(r, auth.Body{MaxBuffered: wire.MaxBodyBytes, Streamed: rt.streamed})
}

// refuseUnauthenticated answers a request that could not be authenticated.
func (s *server) refuseUnauthenticated(w http.ResponseWriter, r *http.Request, rt route, err error) {
	s.logRefusal(w, r, rt.Name, err)
	_, refused := errors.AsType[*sigv4.Error](err)
	switch {
	case fault.Throttled.Has(err), errors.Is(err, sigv4.ErrMissing):
	case !refused:
		err = errors.New(fault.Conceal(fault.Unavailable.Errorf("The key could not be read. The server's log says why."), requestID(w)))
	case s.failures.Add(r.RemoteAddr):
		err = fault.Throttled.Errorf("Too many requests from this address have failed to authenticate. This one's fault: %v", err)
	}
	errorFor(rt.Operation, err, messageOf(err)).write(w)
}

// logRefusal logs only so many, so that failed sign-ins cannot crowd out the audit.
func (s *server) logRefusal(w http.ResponseWriter, r *http.Request, operation string, err error) {
	if s.refusals.Allow() {
		s.Control.Log.Warn("not authenticated", "from", r.RemoteAddr, "operation", operation, "requestId", requestID(w), "error", err)
	}
}
