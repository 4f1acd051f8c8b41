package e2b

import (
	"bytes"
	"context"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/connlimit"
	"github.com/sandpit/sandpit/internal/util/fault"
	"github.com/sandpit/sandpit/internal/util/hostname"
	"github.com/sandpit/sandpit/internal/util/paced"
	"github.com/sandpit/sandpit/internal/util/passthrough"
)

// maxMessageBytes bounds a JSON body, and a frame of a stream.
const maxMessageBytes = 16 << 20

type route struct {
	// pattern is a [http.ServeMux]'s, and operation is what the audit calls it.
	pattern, operation string
	// serve writes nothing if it fails.
	serve func(*call) error
	// streamed is for a long body or reply.
	streamed bool
	// audited is set for whatever changes something or grants access, unless control audits it.
	audited bool
	// authenticate, unless nil, takes the place of the usual way.
	authenticate authenticator
	// pinnedBy is nil, or the key for [Options.Pin].
	pinnedBy func(*http.Request) string
}

// authenticator sets a call's Caller, and its MicroVM if the request is for one.
type authenticator func(*call) error

// call is one request.
type call struct {
	*control.Call
	w http.ResponseWriter
	r *http.Request
	// cut fails the reads and writes that wait for the client.
	cut func()
	// vm is nil in the control API.
	vm *engine.Handle
	// hasOwnLimits keeps the request from counting against its key's connections.
	hasOwnLimits bool
	// lateError is a failure that was reported within a reply, for the audit.
	lateError error
}

func (c *call) ctx() context.Context { return c.r.Context() }

// another returns a call by the same caller, for a further method of control that is to be audited.
func (c *call) another() *control.Call {
	return &control.Call{Caller: c.Caller, From: c.From, Region: c.Region, AnyRegion: true}
}

// gate is the only way to a route. It authenticates the caller, and sees that the call is audited.
func (s *Server) gate(rt route, authenticate authenticator) http.HandlerFunc {
	if rt.authenticate != nil {
		authenticate = rt.authenticate
	}
	return func(w http.ResponseWriter, r *http.Request) {
		r, body := paced.Request(w, r, rt.streamed)
		c := &call{w: w, r: r, cut: body.Cut, Call: &control.Call{
			From: r.RemoteAddr, Region: s.Region, AnyRegion: true, ByName: true, Operation: rt.operation, Resource: r.PathValue("id"),
		}}
		if err := authenticate(c); err != nil {
			s.refuse(c, err)
			return
		}
		body.Admit()
		if c.Caller.ID != "" {
			ctx, stop := s.Keys.UntilRevoked(r.Context(), c.Caller.Key, body.Cut)
			defer stop()
			c.r = r.WithContext(ctx)
		}

		var err error
		if !c.hasOwnLimits {
			err = connlimit.Authenticated(c.ctx(), c.Caller.Owner())
		}
		if rt.audited {
			defer func() { s.Control.Audit(c.Call, outcomeOf(errors.Join(err, c.lateError))) }() // also if the reply is aborted
		}
		if err == nil {
			err = rt.serve(c)
		}
		if err != nil {
			s.explain(c, err).write(w)
		}
	}
}

// refuse answers a request that was not let in. It logs only so many, so that they cannot crowd out the audit.
func (s *Server) refuse(c *call, err error) {
	refusal := s.explain(c, err)
	if refusal.Code == http.StatusUnauthorized || refusal.Code == http.StatusForbidden {
		if s.refusals.Allow() {
			s.Control.Log.Warn("not authenticated", "from", c.From, "operation", c.Operation, "error", refusal.Message)
		}
		if s.failures.Add(c.From) {
			refusal = errorf(http.StatusTooManyRequests, "Too many requests from this address have failed to authenticate. This one's fault: %s", refusal.Message)
		}
	}
	if c.r.ContentLength < 0 { // or net/http would wait for a stream's end before it sends the reply
		passthrough.Abandon(c.w, c.r)
	}
	refusal.write(c.w)
}

// byKey authenticates a call of the control API.
func (s *Server) byKey(c *call) (err error) {
	if err := s.checkChannel(c.r, false); err != nil {
		return err
	}
	given := strings.TrimSpace(c.r.Header.Get(keyHeader))
	if s.Keys == nil {
		if s.LocalKey != "" && !equal(given, s.LocalKey) {
			return errorf(http.StatusUnauthorized, "The API key is missing or wrong. Set E2B_API_KEY to what `sandpit dev` printed.")
		}
		return nil
	}
	c.Caller.Key, err = s.Keys.ByE2BKey(given)
	if errors.Is(err, auth.ErrWrongKey) {
		return errorf(http.StatusUnauthorized, "The API key is missing, wrong or revoked. Set E2B_API_KEY to what `sandpit keys create` printed.")
	}
	return err
}

// checkChannel keeps web pages from a server with no keys, and keys and tokens from a network that could read them.
func (s *Server) checkChannel(r *http.Request, hostIsOurs bool) error {
	if s.Keys == nil {
		hosts := append([]string{"api." + s.Domain}, s.LocalHosts...)
		if hostIsOurs {
			hosts = append(hosts, hostname.Of(r.Host))
		}
		if refusal := hostname.LocalRefusal(r, hosts...); refusal != "" {
			return errorf(http.StatusForbidden, "%s.", refusal)
		}
		return nil
	}
	safe := r.TLS != nil || hostname.IsLoopback(r.RemoteAddr)
	if forwarded := r.Header.Get("X-Forwarded-Proto"); s.BehindTLSProxy && forwarded != "" {
		safe = strings.EqualFold(forwarded, "https")
	}
	if !safe {
		return errorf(http.StatusForbidden, "E2B's keys and tokens are taken only over TLS, or on the loopback. Use https://. "+
			"A proxy in front must send X-Forwarded-Proto: https. If this key crossed a network unencrypted, rotate it.")
	}
	return nil
}

func equal(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

// decode reads a JSON body. It ignores unknown fields, and leaves input as it is if there is no body.
func (c *call) decode(input any) error {
	body, err := connlimit.ReadAll(c.r, maxMessageBytes+1)
	switch {
	case fault.Throttled.Has(err):
		return err
	case err != nil:
		return fault.Invalid.Errorf("The request body did not arrive whole and in time.")
	case len(body) > maxMessageBytes:
		return errTooLarge
	case len(bytes.TrimSpace(body)) == 0:
		return nil
	}
	return unmarshal(body, input)
}

var errTooLarge = fault.Invalid.Errorf("A request may have at most %d MiB of JSON. Send larger data in parts, or as a file.", maxMessageBytes>>20)

func unmarshal(data []byte, input any) error {
	if err := json.Unmarshal(data, input); err != nil {
		return fault.Invalid.Errorf("The request is not the JSON of this call: %.300v", err)
	}
	return nil
}

// reply sends no body for nil. It returns nil, so that a route can end with it.
func (c *call) reply(status int, body any) error {
	writeJSON(c.w, status, body)
	return nil
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	if body == nil {
		w.WriteHeader(status)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	data, _ := json.Marshal(body) // every body is a plain struct
	_, _ = w.Write(data)
}
