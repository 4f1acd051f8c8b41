package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/api/model"
	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/aws/sigv4"
	"github.com/sandpit/sandpit/internal/util/connlimit"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	// ioPatience is how long a body may take to arrive, or a reply to be taken. A streamed body may pause that long.
	ioPatience = time.Minute
	// lastWriteTimeout is how long a caller whose key was revoked has to take the error.
	lastWriteTimeout = time.Second
)

// route is one operation, AWS's or our own, with what the gate must know of it.
type route struct {
	*model.Operation
	// serve writes nothing if it fails.
	serve func(http.ResponseWriter, call) error
	// perImage opens it to limited keys. It must then find images by [server.imageARN], and MicroVMs by [server.microVM].
	perImage bool
	// streamed is for a WebSocket or a long body or reply: see [auth.Body].
	streamed bool
	// audited is set for whatever changes something or grants access.
	audited bool
}

// gate is the only way to a route. It authenticates the caller, puts it in the request's context, and keeps the audit.
func (s *server) gate(rt route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		id, control := requestID(w), http.NewResponseController(w)
		body := &pacedBody{ReadCloser: r.Body, control: control, renew: rt.streamed, ended: r.ContentLength == 0 && r.ProtoMajor == 1}
		if !body.ended {
			_ = control.SetReadDeadline(time.Now().Add(ioPatience)) // every server that we use has deadlines
			r = r.WithContext(r.Context())                          // net/http looks at the body of its own copy
			r.Body = body
		}
		caller, err := s.authenticate(r, rt)
		if err != nil {
			s.turnAway(w, r, rt, err)
			return
		}
		if rt.streamed {
			_ = control.SetWriteDeadline(time.Time{}) // a server may have set one for strangers
		} else {
			_ = control.SetWriteDeadline(time.Now().Add(2 * ioPatience))
		}
		ctx, stop := s.untilRevoked(auth.WithCaller(r.Context(), caller), body)
		defer stop()
		c := s.callOf(rt.Operation, r.WithContext(ctx))
		c.explain = func(err error) apiError { return s.explain(c, id, err) }
		defer logPanic(c)

		outcome := "ok"
		if err := serveCall(w, c, rt); err != nil {
			refusal := c.explain(err)
			refusal.write(w)
			outcome = refusal.name
		}
		// Neither input nor an error's message, which may quote it: both can hold secrets.
		if rt.audited {
			s.Log.Info("audit", "key", caller.Name, "accessKeyId", caller.ID, "from", r.RemoteAddr,
				"operation", rt.Name, "region", c.region, "resource", clip(*c.resource), "outcome", outcome)
		}
	}
}

func serveCall(w http.ResponseWriter, c call, rt route) error {
	if err := connlimit.Authenticated(c.request.Context(), c.caller.Owner()); err != nil {
		return err
	}
	if c.caller.Limited() && !rt.perImage {
		return c.errNotAuthorized(cmp.Or(*c.resource, "*"))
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
	return s.Keys.Authenticate(r, auth.Body{MaxBuffered: model.MaxBodyBytes, Streamed: rt.streamed})
}

// untilRevoked ends a call when its key is revoked, even one that waits for its client. stop must be called before the handler returns.
func (s *server) untilRevoked(ctx context.Context, body *pacedBody) (_ context.Context, stop func()) {
	if s.Keys == nil {
		return ctx, func() {}
	}
	ctx, unwatch := s.Keys.Watch(ctx, auth.CallerOf(ctx).ID)
	done := make(chan struct{})
	cancelCut := context.AfterFunc(ctx, func() {
		defer close(done)
		if errors.Is(context.Cause(ctx), auth.ErrRevoked) {
			body.cut()
			_ = body.control.SetWriteDeadline(time.Now().Add(lastWriteTimeout))
		}
	})
	return ctx, func() {
		if !cancelCut() {
			<-done // control must not be used once the handler has returned
		}
		unwatch()
	}
}

// turnAway answers a request that could not be authenticated.
func (s *server) turnAway(w http.ResponseWriter, r *http.Request, rt route, err error) {
	s.logRefusal(w, r, rt.Name, err)
	_, refused := errors.AsType[*sigv4.Error](err)
	switch {
	case fault.Throttled.Has(err), errors.Is(err, sigv4.ErrMissing):
	case !refused:
		err = errors.New(fault.Conceal(fault.Unavailable.Errorf("The key could not be read. The server's log says why."), requestID(w)))
	case s.failures.Add(r.RemoteAddr):
		err = fault.Throttled.Errorf("Too many requests from this address have failed to authenticate. This one's fault: %v", err)
	}
	errorFor(rt.Operation, err).write(w)
}

// logRefusal logs only so many, lest a stranger crowd out the audit.
func (s *server) logRefusal(w http.ResponseWriter, r *http.Request, operation string, err error) {
	if s.refusals.Allow() {
		s.Log.Warn("not authenticated", "from", r.RemoteAddr, "operation", operation, "requestId", requestID(w), "error", err)
	}
}

// resourceOf returns what a request's path names.
func resourceOf(o *model.Operation, r *http.Request) string {
	var parts []string
	for segment := range strings.SplitSeq(o.Path, "/") {
		if name, isWildcard := strings.CutPrefix(segment, "{"); isWildcard {
			parts = append(parts, r.PathValue(strings.TrimRight(name, ".}")))
		}
	}
	return strings.Join(parts, "/")
}

func clip(text string) string { return text[:min(len(text), 300)] }
