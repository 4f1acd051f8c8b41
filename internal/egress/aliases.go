package egress

import (
	"crypto/sha256"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/sandpit/sandpit/internal/egress/rules"
)

// maxWildcardNames bounds the names that are remembered for wildcards.
const maxWildcardNames = 4096

// These come from the block that RFC 2544 sets aside for tests.
var (
	exactAliases    = netip.MustParsePrefix("198.18.0.0/16")
	wildcardAliases = netip.MustParsePrefix("198.19.0.0/16")
)

// aliases are the addresses that a guest is told for the names in its rules. Their real addresses stay closed, as they may serve
// other names too. An alias is a hash of its name, so an alias that a guest cached still works after a snapshot or a restart.
//
// Behind a proxy, which needs names and not addresses, every public name has an alias.
type aliases struct {
	exact       map[netip.Addr]string
	exactByName map[string]netip.Addr
	// hasWildcards says that names outside exact get aliases too.
	hasWildcards bool

	mu sync.Mutex
	// wildcardNames holds the latest such name, for each alias.
	wildcardNames map[netip.Addr]string
}

func newAliases(r rules.Rules) *aliases {
	a := &aliases{exact: map[netip.Addr]string{}, exactByName: map[string]netip.Addr{}, wildcardNames: map[netip.Addr]string{}}
	var names []string
	for _, entry := range r.Allow {
		a.hasWildcards = a.hasWildcards || strings.HasPrefix(entry, "*")
		names = append(names, rules.Canonical(entry))
	}
	for _, secret := range r.Secrets {
		names = append(names, rules.Canonical(secret.Host))
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if !rules.IsName(name) || name == HostName {
			continue
		}
		addr := aliasIn(exactAliases, name)
		for salted := name; a.exact[addr] != ""; addr = aliasIn(exactAliases, salted) {
			salted += "+"
		}
		a.exact[addr], a.exactByName[name] = name, addr
	}
	if len(r.SecretsFor(HostName)) > 0 { // the guest's /etc/hosts gives this address
		a.exact[GatewayAddr] = HostName
	}
	return a
}

func aliasIn(block netip.Prefix, name string) netip.Addr {
	sum, addr := sha256.Sum256([]byte(name)), block.Addr().As4()
	copy(addr[2:], sum[:2])
	return netip.AddrFrom4(addr)
}

// of returns the alias of a name that is allowed.
func (a *aliases) of(name string) netip.Addr {
	if addr, ok := a.exactByName[name]; ok {
		return addr
	}
	addr := aliasIn(wildcardAliases, name)
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.wildcardNames) >= maxWildcardNames {
		clear(a.wildcardNames)
	}
	a.wildcardNames[addr] = name
	return addr
}

// nameOf returns the name behind an address. Under a wildcard, names can share an alias, so the result
// is only the likeliest name. It is empty if another gateway gave out the alias.
func (a *aliases) nameOf(addr netip.Addr) (name string, isAlias bool) {
	if name, ok := a.exact[addr]; ok {
		return name, true
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.wildcardNames[addr], a.hasWildcards && wildcardAliases.Contains(addr)
}
