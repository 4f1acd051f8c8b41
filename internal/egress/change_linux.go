package egress

import (
	"sync"

	"gvisor.dev/gvisor/pkg/tcpip"

	"github.com/sandpit/sandpit/internal/egress/rules"
)

// ruleSet is one grant, with the connections that it has let out.
type ruleSet struct {
	*names

	mu sync.Mutex
	// open is nil once the grant has been replaced.
	open map[tcpip.Endpoint]struct{}
}

func (g *Gateway) newRuleSet(grant rules.Grant) *ruleSet {
	n := &names{access: Access{g.policy, grant}, aliases: newAliases(grant.Rules), report: g.report}
	if g.policy.Proxy != nil {
		n.aliases.hasWildcards = true
	}
	return &ruleSet{names: n, open: map[tcpip.Endpoint]struct{}{}}
}

// Change replaces the grant of an open gateway, and resets every connection that the guest has opened.
func (g *Gateway) Change(grant rules.Grant) {
	old := g.rules.Swap(g.newRuleSet(grant))
	old.mu.Lock()
	defer old.mu.Unlock()
	for endpoint := range old.open {
		endpoint.Abort()
	}
	old.open = nil
}

// track resets a connection at once if the grant that allowed it has been replaced meanwhile.
func (r *ruleSet) track(endpoint tcpip.Endpoint) (forget func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.open == nil {
		endpoint.Abort()
	} else {
		r.open[endpoint] = struct{}{}
	}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.open, endpoint)
	}
}
