package egress

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/sandpit/sandpit/internal/egress/rules"
)

// Policy is the operator's limit on what guests may reach. With the zero value a guest
// reaches the public internet, or else whatever its rules list.
type Policy struct {
	// HostPorts are ports on the host's loopback that a guest may reach as HostName.
	HostPorts []uint16
	// Confined is for rules that the operator did not write. Their CIDRs can then open private addresses only within Permitted.
	Confined  bool
	Permitted []netip.Prefix
	// APIPort is closed on all of this machine's addresses, whatever else opens it.
	APIPort uint16
	// Cluster is closed, whatever else opens it.
	Cluster Cluster
	// AcceptUnenforced lets a sandbox that has rules run where nothing enforces them.
	AcceptUnenforced bool
	// Proxy, unless nil, carries what goes to the public internet.
	Proxy *Proxy `json:"-"`
}

var localhost = netip.MustParseAddr("127.0.0.1")

// Check refuses rules that open more than the operator permits.
func (p Policy) Check(r rules.Rules) error {
	for _, prefix := range r.Prefixes() {
		for _, part := range rules.PrivateParts(prefix) {
			if !p.permits(part) {
				return fmt.Errorf("egress.allow: %s opens private addresses, which this server does not permit; "+
					"remove it, or have the operator start the server with --permit-egress %s", prefix, part)
			}
		}
	}
	return nil
}

// Closes reports whether no rule of any sandbox or launch can open an address.
// A public address counts only if it is in the Cluster, even if it is this machine's own.
func (p Policy) Closes(addr netip.Addr) bool {
	if p.Cluster.hasAddr(addr) {
		return true
	}
	addr = realAddr(addr)
	if addr.IsLoopback() && len(p.HostPorts) > 0 {
		return false
	}
	isPrivate := addr.IsLoopback() || addr.IsPrivate() || len(rules.PrivateParts(singleAddr(addr))) > 0
	return isReserved(addr) || isPrivate && !p.permits(singleAddr(addr))
}

func (p Policy) permits(prefix netip.Prefix) bool {
	return !p.Confined || slices.ContainsFunc(p.Permitted, func(permitted netip.Prefix) bool { return rules.Covers(permitted, prefix) })
}

func singleAddr(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }
