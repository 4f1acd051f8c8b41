package rules

import (
	"net/netip"
	"slices"
)

var (
	loopback = netip.MustParsePrefix("127.0.0.0/8")

	// privateRanges are closed unless a CIDR opens them.
	privateRanges = []netip.Prefix{
		netip.MustParsePrefix("10.0.0.0/8"),
		netip.MustParsePrefix("100.64.0.0/10"), // carrier-grade NAT, and many VPNs
		netip.MustParsePrefix("172.16.0.0/12"),
		netip.MustParsePrefix("192.168.0.0/16"),
		netip.MustParsePrefix("198.18.0.0/15"),
	}
)

// PrivateParts returns the private ranges that a CIDR opens.
func PrivateParts(prefix netip.Prefix) []netip.Prefix {
	if Covers(loopback, prefix) {
		return []netip.Prefix{prefix}
	}
	var parts []netip.Prefix
	for _, private := range privateRanges {
		if Covers(private, prefix) {
			return []netip.Prefix{prefix}
		} else if Covers(prefix, private) {
			parts = append(parts, private)
		}
	}
	return parts
}

// Opens reports whether one CIDR of Allow opens all of prefix. A CIDR opens the
// loopback only if it lies within 127.0.0.0/8, so 0.0.0.0/0 does not.
func (r Rules) Opens(prefix netip.Prefix) bool {
	return slices.ContainsFunc(r.Prefixes(), func(wider netip.Prefix) bool {
		return Covers(wider, prefix) && (!Covers(loopback, prefix) || Covers(loopback, wider))
	})
}
