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
	// AcceptUnenforced lets a sandbox that has rules run where nothing enforces them.
	AcceptUnenforced bool
	// Proxy, unless nil, carries what goes to the public internet.
	Proxy *Proxy `json:"-"`
}

var (
	loopback  = netip.MustParsePrefix("127.0.0.0/8")
	localhost = netip.MustParseAddr("127.0.0.1")

	// privateRanges are closed unless a CIDR opens them.
	privateRanges = []netip.Prefix{
		netip.MustParsePrefix("10.0.0.0/8"),
		netip.MustParsePrefix("100.64.0.0/10"), // carrier-grade NAT, and many VPNs
		netip.MustParsePrefix("172.16.0.0/12"),
		netip.MustParsePrefix("192.168.0.0/16"),
		netip.MustParsePrefix("198.18.0.0/15"),
	}
)

// Check refuses rules that open more than the operator permits.
func (p Policy) Check(r rules.Rules) error {
	for _, prefix := range r.Prefixes() {
		for _, part := range privateParts(prefix) {
			if !p.permits(part) {
				return fmt.Errorf("egress.allow: %s opens private addresses, which this server does not permit; "+
					"remove it, or have the operator start the server with --permit-egress %s", prefix, part)
			}
		}
	}
	return nil
}

// privateParts returns the private ranges that a CIDR opens. A CIDR opens the
// loopback only if it lies within 127.0.0.0/8, so 0.0.0.0/0 does not.
func privateParts(prefix netip.Prefix) []netip.Prefix {
	if rules.Covers(loopback, prefix) {
		return []netip.Prefix{prefix}
	}
	var parts []netip.Prefix
	for _, private := range privateRanges {
		if rules.Covers(private, prefix) {
			return []netip.Prefix{prefix}
		} else if rules.Covers(prefix, private) {
			parts = append(parts, private)
		}
	}
	return parts
}

func (p Policy) permits(prefix netip.Prefix) bool {
	return !p.Confined || slices.ContainsFunc(p.Permitted, func(permitted netip.Prefix) bool { return rules.Covers(permitted, prefix) })
}

func singleAddr(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }
