package e2b

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/paging"
)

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
		candidates, err := s.candidatesFor(c)
		if err != nil {
			return err
		}
		for vm, token := range candidates {
			if equal(query.Get("signature"), signature(query, operation, token)) && s.checkToken(c, accessToken, token, vm) == nil {
				return nil
			}
		}
		return errorf(http.StatusUnauthorized, "The URL's signature is wrong, or its sandbox has ended, or its key has been revoked. Ask for a new URL.")
	}
}

func signature(query url.Values, operation, token string) string {
	parts := []string{query.Get("path"), operation, query.Get("username"), token}
	if expiry := query.Get("signature_expiration"); expiry != "" {
		parts = append(parts, expiry)
	}
	sum := sha256.Sum256([]byte(strings.Join(parts, ":")))
	return "v1_" + base64.RawStdEncoding.EncodeToString(sum[:])
}

// candidatesFor returns the access tokens that may have signed a URL, with their MicroVMs. One under E2B_SANDBOX_URL names no sandbox.
func (s *Server) candidatesFor(c *call) (iter.Seq2[*engine.Handle, string], error) {
	if targetIn(c.r).id != "" {
		vm, err := s.targetOf(c.r)
		return s.allTokens([]*engine.Handle{vm}), err
	}
	return s.likeliestFirst(c.ctx()), s.checkChannel(c.r, false)
}

// likeliestFirst begins with the tokens that this process has given out. Anyone can ask for the search through all the
// others, so only one runs at a time.
func (s *Server) likeliestFirst(ctx context.Context) iter.Seq2[*engine.Handle, string] {
	return func(yield func(*engine.Handle, string) bool) {
		s.mu.Lock()
		states := maps.Clone(s.extra)
		s.mu.Unlock()
		for _, state := range states {
			for token := range state.accessTokens.Range {
				if !yield(state.vm, token.(string)) {
					return
				}
			}
		}
		select {
		case s.searching <- struct{}{}:
			defer func() { <-s.searching }()
			live, _ := s.Control.List(&control.Call{AnyRegion: true}, control.Filter{Live: true, Page: paging.Request{Size: engine.MaxMicroVMs}})
			s.allTokens(live)(yield)
		case <-ctx.Done():
		}
	}
}

// allTokens has that of each key at each MicroVM that it could have connected to.
func (s *Server) allTokens(vms []*engine.Handle) iter.Seq2[*engine.Handle, string] {
	return func(yield func(*engine.Handle, string) bool) {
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
		for _, vm := range vms {
			for _, key := range slices.Concat(tenants[vm.Owner.ID], keys) {
				if vm.Status().State.IsLive() && !yield(vm, s.token(accessToken, vm, key)) {
					return
				}
			}
		}
	}
}

// allowSignedCalls answers a browser's preflight. The call that follows it is checked as any other.
func allowSignedCalls(c *call) error {
	for name, value := range map[string]string{"Origin": "*", "Methods": "GET, POST", "Headers": "*"} {
		c.w.Header().Set("Access-Control-Allow-"+name, value)
	}
	return c.reply(http.StatusNoContent, nil)
}
