package e2b

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/ingress"
	"github.com/sandpit/sandpit/internal/util/paced"
)

// target is the sandbox and the port that a request names, as it spells them.
type target struct {
	id, port string
	// byHost says that they are in its host name, and not in its headers.
	byHost bool
}

type targetKey struct{}

func targetIn(r *http.Request) target { return r.Context().Value(targetKey{}).(target) }

// serveTraffic serves a request for a sandbox's envd, or for another of its ports.
func (s *Server) serveTraffic(w http.ResponseWriter, r *http.Request, to target) {
	r = r.WithContext(context.WithValue(r.Context(), targetKey{}, to))
	port, err := strconv.ParseUint(cmp.Or(to.port, fmt.Sprint(envdPort)), 10, 16)
	if port == envdPort {
		s.envd.ServeHTTP(w, r)
		return
	}
	authenticate := func(c *call) error {
		if err != nil || port == 0 {
			return errorf(http.StatusBadRequest, "The port must be a number from 1 to 65535, and is %.20q.", to.port)
		}
		return s.byTrafficToken(c, uint16(port))
	}
	serve := func(c *call) error { return s.passOn(c, uint16(port)) }
	paced.Handler(s.gate(route{operation: control.OpConnect, serve: serve, streamed: true, audited: port == interpreterPort}, authenticate)).ServeHTTP(w, r)
}

// targetOf returns the live MicroVM that a request to envd names.
func (s *Server) targetOf(r *http.Request) (*engine.Handle, error) {
	to := targetIn(r)
	if err := s.checkChannel(r, to.byHost); err != nil {
		return nil, err
	}
	if to.id == "" {
		return nil, errorf(http.StatusUnauthorized, "The request has no signature, and no %s header.", idHeader)
	}
	return s.live(to.id)
}

// live comes before authentication, so it says nothing of a MicroVM that has ended.
func (s *Server) live(id string) (*engine.Handle, error) {
	vm, err := s.Control.Backend.Get(id)
	if err != nil {
		return nil, err
	}
	if vm == nil || !vm.Status().State.IsLive() {
		return nil, errGone(id, "it has ended, or never existed.")
	}
	return vm, nil
}

func (s *Server) isPublic(vm *engine.Handle) bool { return s.PublicPorts && vm.Ports.Public }

func (s *Server) byTrafficToken(c *call, port uint16) error {
	to := targetIn(c.r)
	vm, err := s.live(to.id)
	if err != nil {
		return err
	}
	c.hasOwnLimits = true
	// An app's own pages may call it, at its own origin. The interpreter runs code, so it is never public.
	isApp := to.byHost && port != interpreterPort
	if !isApp || s.Keys != nil && !s.isPublic(vm) {
		if err := s.checkChannel(c.r, to.byHost); err != nil {
			return err
		}
	}
	if s.isPublic(vm) && port != interpreterPort {
		c.vm = vm
		return nil
	}
	if c.r.Header.Get(trafficToken.header) == "" && port != interpreterPort {
		refusal := errorf(http.StatusForbidden, "The sandbox's ports are not public. Send its trafficAccessToken in the header %s, or use `sandpit preview`. "+
			"The operator can allow public ports with --e2b-public-ports.", trafficToken.header)
		refusal.SandboxID = vm.ID
		return refusal
	}
	return s.checkToken(c, trafficToken, c.r.Header.Get(trafficToken.header), vm)
}

// passOn sends a request to a port of the guest.
func (s *Server) passOn(c *call, port uint16) error {
	vm := c.vm
	c.Resource = fmt.Sprint(vm.ID, ":", port)
	if !ingress.OpensPorts(vm) {
		return errorf(http.StatusForbidden, "The ingress network connectors of the MicroVM %s keep its ports closed.", vm.ID)
	}
	visit := ingress.Visit{Port: port, Scheme: s.scheme(), Host: c.r.Host, Failed: func(w http.ResponseWriter, portClosed bool) int {
		refusal := whyGone(vm)
		if portClosed {
			refusal.Message = fmt.Sprintf("The sandbox is running but port is not open: nothing answered on port %d.", port)
		}
		if portClosed && port == interpreterPort {
			refusal.Message += " To run code, use the template code-interpreter-v1 that `sandpit init e2b` writes."
		}
		refusal.write(w)
		c.lateError = refusal
		return refusal.Code
	}}
	request := c.r.Clone(c.ctx())
	request.Header.Del(trafficToken.header)
	if port == interpreterPort {
		request.Header.Del(accessToken.header)
	} else if vm.Ports.Host != "" {
		request.Host = maskedHost(vm.Ports.Host, port)
	}
	s.stateOf(vm).site().Serve(c.w, request, visit)
	return nil
}

func maskedHost(mask string, port uint16) string {
	return strings.ReplaceAll(mask, "${PORT}", strconv.Itoa(int(port)))
}

// whileRunning resumes the sandbox if traffic may do that, and cuts the call short if it is paused or ends.
func (s *Server) whileRunning(serve func(*call) error) func(*call) error {
	return func(c *call) error {
		if err := c.vm.Admit(c.ctx()); err != nil {
			return err
		}
		ctx, cancel := context.WithCancelCause(c.ctx())
		defer cancel(nil)
		c.r = c.r.WithContext(ctx)
		go func() {
			if _, err := c.vm.Await(ctx, func(state engine.State) bool { return state == engine.Suspended || !state.IsLive() }); err == nil {
				cancel(whyGone(c.vm))
			}
		}()
		return serve(c)
	}
}
