package e2b

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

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
func (s *Server) token(kind tokenKind, vm *engine.MicroVM, key auth.Key) string {
	return key.ID + "_" + s.Proxy.Tokens.Sign(fmt.Sprintln("e2b", kind.header, vm.ID, key.ID, key.Rotations))
}

// checkToken lets a call in as the key that its token stands for.
func (s *Server) checkToken(c *call, kind tokenKind, vm *engine.MicroVM) (err error) {
	given := c.r.Header.Get(kind.header)
	var key auth.Key
	if s.Keys != nil {
		id, _, _ := strings.Cut(given, "_")
		if key, err = s.Keys.Get(id); err != nil && !errors.Is(err, auth.ErrWrongKey) {
			return err
		}
	}
	if err != nil || !equal(given, s.token(kind, vm, key)) || !s.admit(c, vm, key) {
		refusal := errorf(kind.status, "The header %s is missing or wrong, or its key has been revoked. Connect to the sandbox to get its token.", kind.header)
		refusal.SandboxID = vm.ID
		return refusal
	}
	return nil
}

// admit reports false if the key may not use the MicroVM.
func (s *Server) admit(c *call, vm *engine.MicroVM, key auth.Key) bool {
	c.Caller.Key, c.vm, c.Resource = key, vm, vm.ID
	return s.Control.Sees(c.Call, vm.ID)
}

func (s *Server) byAccessToken(c *call) error {
	vm, err := s.targetOf(c.r)
	if err != nil {
		return err
	}
	return s.checkToken(c, accessToken, vm)
}

// byTokenOrSignature also takes a URL that an SDK has signed, with the access token, for one operation on one path.
func (s *Server) byTokenOrSignature(operation string) authenticator {
	return func(c *call) error {
		query := c.r.URL.Query()
		if !query.Has("signature") {
			return s.byAccessToken(c)
		}
		if s.Keys != nil {
			c.w.Header().Set("Access-Control-Allow-Origin", "*") // such a URL is made to be handed to a browser
		}
		if expiry := query.Get("signature_expiration"); expiry != "" {
			if seconds, err := strconv.ParseInt(expiry, 10, 64); err != nil || time.Now().Unix() > seconds {
				return errorf(http.StatusUnauthorized, "signature is already expired")
			}
		}
		candidates, err := s.candidatesFor(c.r)
		if err != nil {
			return err
		}
		given := query.Get("signature")
		return s.findSigner(c, candidates, func(token string) bool { return equal(given, signature(query, operation, token)) })
	}
}

// candidatesFor returns every MicroVM for a URL under E2B_SANDBOX_URL, which names none.
func (s *Server) candidatesFor(r *http.Request) ([]*engine.MicroVM, error) {
	if to := targetIn(r); to.id == "" {
		return s.Control.Engine.List(), s.checkChannel(r, false)
	}
	vm, err := s.targetOf(r)
	return []*engine.MicroVM{vm}, err
}

// findSigner tries the token of each key at each MicroVM that it could have connected to.
func (s *Server) findSigner(c *call, candidates []*engine.MicroVM, signed func(token string) bool) error {
	s.searching.Lock()
	defer s.searching.Unlock()
	keys := []auth.Key{{}}
	if s.Keys != nil {
		keys, _ = s.Keys.List() // a damaged key must not stop the others
	}
	tenants := map[string][]auth.Key{}
	keys = slices.DeleteFunc(keys, func(key auth.Key) bool {
		if key.Confined {
			tenants[key.ID] = []auth.Key{key}
		}
		return key.Confined
	})
	for _, vm := range candidates {
		if !vm.Status().State.IsLive() {
			continue
		}
		for _, key := range slices.Concat(tenants[vm.Owner.ID], keys) {
			if signed(s.token(accessToken, vm, key)) && s.admit(c, vm, key) {
				return nil
			}
		}
	}
	return errorf(http.StatusUnauthorized, "The URL's signature is wrong, or its sandbox has ended, or its key has been revoked. Ask for a new URL.")
}

func signature(query url.Values, operation, token string) string {
	parts := []string{query.Get("path"), operation, query.Get("username"), token}
	if expiry := query.Get("signature_expiration"); expiry != "" {
		parts = append(parts, expiry)
	}
	sum := sha256.Sum256([]byte(strings.Join(parts, ":")))
	return "v1_" + base64.RawStdEncoding.EncodeToString(sum[:])
}
