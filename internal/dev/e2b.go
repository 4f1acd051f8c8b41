package dev

import (
	"fmt"
	"net/http"

	"github.com/sandpit/sandpit/internal/api/e2b"
	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/ingress"
	"github.com/sandpit/sandpit/internal/state/seal"
)

// mountE2B puts E2B's protocol in front of next, and returns the variables that aim its SDKs there.
func (s *Server) mountE2B(next http.Handler, options e2b.Options) (_ http.Handler, variables []string) {
	// The key is kept, so that a shell's variables outlast a restart.
	key, err := seal.MakeKey(s.node.Home.E2BKey())
	if err != nil {
		key = seal.NewKey()
		s.report.Warning("E2B_API_KEY will last only until this `sandpit dev` stops: " + err.Error())
	}
	options.LocalKey = fmt.Sprintf("%s%x", auth.E2BKeyPrefix, key[:20])
	options.Domain, options.PublicPorts = ingress.LocalPreviewDomain, s.options.E2BPublicPorts
	server := e2b.New(options)
	return server.AroundHosts(server.Around(next)), []string{
		"E2B_API_URL=" + s.Endpoint, "E2B_SANDBOX_URL=" + s.Endpoint, "E2B_API_KEY=" + options.LocalKey,
		fmt.Sprint("E2B_DOMAIN=", options.Domain, ":", s.options.Network.APIPort),
	}
}
