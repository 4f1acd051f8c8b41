package e2b

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/engine"
)

// tokenKind is one of a sandbox's two tokens.
type tokenKind struct {
	header string
	// status refuses a wrong one.
	status int
}

var (
	accessToken  = tokenKind{"X-Access-Token", http.StatusUnauthorized}
	trafficToken = tokenKind{"E2b-Traffic-Access-Token", http.StatusForbidden}
)

// token stands for a key at one sandbox. It is the same each time, so it lasts for the sandbox's life and need not be
// stored. It stops working when the key is revoked or rotated.
func (s *Server) token(kind tokenKind, vm *engine.Handle, key auth.Key) string {
	return key.ID + "_" + s.Proxy.Tokens.Sign(fmt.Sprintln("e2b", kind.header, vm.ID, key.ID, key.Rotations))
}

// checkToken lets a call in as the key that a token stands for.
func (s *Server) checkToken(c *call, kind tokenKind, given string, vm *engine.Handle) (err error) {
	var key auth.Key
	if s.Keys != nil {
		id, _, _ := strings.Cut(given, "_")
		if key, err = s.Keys.Get(id); err != nil && !errors.Is(err, auth.ErrWrongKey) {
			return err
		}
	}
	c.Caller.Key, c.vm, c.Resource = key, vm, vm.ID
	if err != nil || !equal(given, s.token(kind, vm, key)) || !s.Control.Sees(c.Call, vm.ID) {
		refusal := errorf(kind.status, "The header %s is missing or wrong, or its key has been revoked. Connect to the sandbox to get its token.", kind.header)
		refusal.SandboxID = vm.ID
		return refusal
	}
	return nil
}

func (s *Server) byAccessToken(c *call) error {
	vm, err := s.targetOf(c.r)
	if err != nil {
		return err
	}
	return s.checkToken(c, accessToken, c.r.Header.Get(accessToken.header), vm)
}
