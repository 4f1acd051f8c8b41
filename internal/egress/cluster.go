package egress

import (
	"encoding/hex"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
	"golang.org/x/net/publicsuffix"

	"github.com/sandpit/sandpit/internal/egress/rules"
)

const (
	reasonClusterAddr = "it leads into this server's cluster, which no rule opens"
	reasonClusterName = "it is a name in this server's cluster, which no rule opens"
)

// Cluster is the network in which this machine is a pod. Nothing opens it: no rule, no
// permission and no named registry. The zero value is for a machine that is in no cluster.
type Cluster struct {
	// CIDRs hold the addresses of its pods and services, which may be public ones.
	CIDRs []netip.Prefix
	// Domains, such as cluster.local, hold its names.
	Domains []string
}

func (c Cluster) exists() bool { return len(c.CIDRs)+len(c.Domains) > 0 }

func (c Cluster) hasAddr(addr netip.Addr) bool {
	return slices.ContainsFunc(c.CIDRs, func(cidr netip.Prefix) bool {
		return cidr.Contains(addr.WithZone("")) || cidr.Contains(realAddr(addr))
	})
}

// hasName reports whether a name is in one of the domains, or is the reverse name of addresses in the CIDRs.
func (c Cluster) hasName(name string) bool {
	name = rules.Canonical(strings.TrimRight(name, "."))
	if !c.exists() || name == HostName {
		return false
	}
	isIn := func(domain string) bool {
		return strings.HasSuffix("."+name, "."+rules.Canonical(strings.Trim(domain, ".")))
	}
	if !isIn("in-addr.arpa") && !isIn("ip6.arpa") {
		return slices.ContainsFunc(c.Domains, isIn)
	}
	// The cluster's server answers for whole zones too, and may read a name that we cannot.
	addr, ok := parseReverse(name)
	return !ok || c.hasAddr(addr)
}

// parseReverse reads the reverse name of one address.
func parseReverse(name string) (_ netip.Addr, ok bool) {
	labels := strings.Split(name, ".")
	slices.Reverse(labels)
	if labels[1] == "in-addr" {
		addr, err := netip.ParseAddr(strings.Join(labels[2:], "."))
		return addr, err == nil
	}
	bytes, err := hex.DecodeString(strings.Join(labels[2:], ""))
	addr, ok := netip.AddrFromSlice(bytes)
	return addr, ok && err == nil && addr.Is6()
}

// isNamedIn reports whether a record points into the domains. A resolver that follows
// an outside name's CNAME record would otherwise look the cluster's names up for a guest.
func (c Cluster) isNamedIn(record dns.RR) bool {
	switch r := record.(type) {
	case *dns.CNAME:
		return c.hasName(r.Target)
	case *dns.SRV:
		return c.hasName(r.Target)
	case *dns.MX:
		return c.hasName(r.Mx)
	case *dns.NS:
		return c.hasName(r.Ns)
	}
	return false
}

// withoutSearch gives a name the final dot that keeps the resolver from its search list.
// A pod's list would turn postgres or kubernetes.default into a name of the cluster.
func (c Cluster) withoutSearch(host string) string {
	// With a dot, localhost is not found in /etc/hosts.
	if _, notAddr := netip.ParseAddr(host); !c.exists() || notAddr == nil || host == "localhost" || strings.HasSuffix(host, ".") {
		return host
	}
	return host + "."
}

// mayBeShort reports whether a name is under no public top-level domain. A proxy
// in the cluster has a search list of its own, with which it could complete such a name.
func (c Cluster) mayBeShort(name string) bool {
	if !c.exists() {
		return false
	}
	dot := strings.LastIndexByte(name, '.')
	_, isPublic := publicsuffix.PublicSuffix("example." + name[dot+1:]) // some, such as ck, are listed only by a wildcard
	return dot < 0 || !isPublic
}

// beforeProxy returns what to look up to see where a proxy would take a name. A namespace can be called
// dev or prod, which are top-level domains too, so only the search list can tell for a name that looks public.
func (c Cluster) beforeProxy(name string) string {
	if c.mayBeShort(name) {
		return c.withoutSearch(name)
	}
	return name
}
