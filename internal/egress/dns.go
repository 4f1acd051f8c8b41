package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/sandpit/sandpit/internal/egress/rules"
)

const (
	lookupTimeout = 10 * time.Second
	recordTTL     = 30 // seconds; the host's resolver does not tell us the real one
)

// lookupIPv4 refuses a name that leads into the cluster, and does not say to which address.
func (a Access) lookupIPv4(ctx context.Context, attempt rules.Attempt, name string, port uint16) ([]netip.Addr, error) {
	// Without its final dot, a name is also looked for in the host's /etc/hosts.
	name = strings.TrimSuffix(name, ".")
	if strings.EqualFold(name, HostName) {
		return []netip.Addr{GatewayAddr}, nil
	}
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip4", a.Policy.Cluster.withoutSearch(name))
	if slices.ContainsFunc(addrs, a.Policy.Cluster.hasAddr) {
		return nil, refuseName(attempt, name, port, reasonClusterAddr)
	}
	for i, addr := range addrs {
		addrs[i] = addr.Unmap()
	}
	return addrs, err
}

// names is one guest's resolver.
type names struct {
	access  Access
	aliases *aliases
	report  func(error)
}

// answer replies to a DNS query from the host's resolver, so that VPNs and /etc/hosts count, and no packet
// that the guest made leaves the machine. It returns nil for a message that gets no reply.
func (n *names) answer(ctx context.Context, message []byte, overUDP bool) []byte {
	var query, reply dns.Msg
	if query.Unpack(message) != nil || query.Response || len(query.Question) != 1 {
		return nil
	}
	reply.SetReply(&query)
	reply.RecursionAvailable, reply.Compress = true, true

	// Behind a proxy there may be no working resolver. apt would then wait for its SRV query, and retry it, before each download.
	timeout, optional := lookupTimeout, n.access.Policy.Proxy != nil && query.Question[0].Qtype != dns.TypeA
	if optional {
		timeout = proxiedLookupTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	records, err := n.lookup(ctx, query.Question[0])
	if slices.ContainsFunc(records, n.access.Policy.Cluster.isNamedIn) {
		err = refuseName(rules.Lookup, rules.Canonical(query.Question[0].Name), 0, reasonClusterAddr)
	}
	dnsErr, _ := errors.AsType[*net.DNSError](err)
	switch {
	case err == nil:
		reply.Answer = records
	case errors.As(err, new(rules.Refusal)):
		n.report(err)
		reply.Rcode = dns.RcodeNameError // after any other code, resolvers try again
	case dnsErr != nil && dnsErr.IsNotFound, errors.As(err, new(*net.AddrError)):
		// The resolver does not say whether the name or only the record is
		// missing. Denying the name for an MX query would hide its address.
		if query.Question[0].Qtype == dns.TypeA {
			reply.Rcode = dns.RcodeNameError
		}
	case !optional:
		reply.Rcode = dns.RcodeServerFailure
	}

	if overUDP {
		size := dns.MinMsgSize
		if edns := query.IsEdns0(); edns != nil {
			size = min(int(edns.UDPSize()), dns.DefaultMsgSize)
		}
		reply.Truncate(size)
	}
	packed, err := reply.Pack()
	if err != nil {
		return nil
	}
	return packed
}

// lookup finds no records of the types that it does not know. AAAA is among
// them, since a guest has no IPv6 route.
func (n *names) lookup(ctx context.Context, q dns.Question) ([]dns.RR, error) {
	if q.Qtype == dns.TypeAAAA { // it comes with an A query, and one reported refusal is enough
		return nil, nil
	}
	name := rules.Canonical(q.Name)
	if err := n.access.checkName(rules.Lookup, name, 0); err != nil {
		return nil, err
	}
	header := dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET, Ttl: recordTTL}
	resolver := net.DefaultResolver
	switch q.Qtype {
	case dns.TypeA:
		found, err := n.addresses(ctx, name)
		return records(found, func(a netip.Addr) dns.RR { return &dns.A{Hdr: header, A: a.AsSlice()} }), err
	case dns.TypeMX:
		found, err := resolver.LookupMX(ctx, q.Name)
		return records(found, func(m *net.MX) dns.RR { return &dns.MX{Hdr: header, Preference: m.Pref, Mx: m.Host} }), err
	case dns.TypeNS:
		found, err := resolver.LookupNS(ctx, q.Name)
		return records(found, func(n *net.NS) dns.RR { return &dns.NS{Hdr: header, Ns: n.Host} }), err
	case dns.TypeSRV:
		_, found, err := resolver.LookupSRV(ctx, "", "", q.Name)
		return records(found, func(s *net.SRV) dns.RR {
			return &dns.SRV{Hdr: header, Priority: s.Priority, Weight: s.Weight, Port: s.Port, Target: s.Target}
		}), err
	case dns.TypeTXT:
		found, err := resolver.LookupTXT(ctx, q.Name)
		return records(found, func(text string) dns.RR { return &dns.TXT{Hdr: header, Txt: textStrings(text)} }), err
	case dns.TypeCNAME:
		target, err := resolver.LookupCNAME(ctx, q.Name)
		if err != nil || strings.EqualFold(target, q.Name) {
			return nil, err
		}
		return []dns.RR{&dns.CNAME{Hdr: header, Target: dns.Fqdn(target)}}, nil
	default:
		return nil, nil
	}
}

// addresses gives an alias for a name that the gateway will have to dial by name.
func (n *names) addresses(ctx context.Context, name string) ([]netip.Addr, error) {
	proxied, err := n.access.isProxied(ctx, name, 0)
	if refusal, ok := errors.AsType[rules.Refusal](err); ok {
		return nil, refuseName(rules.Lookup, name, 0, refusal.Reason)
	}
	if proxied && rules.IsName(name) {
		return []netip.Addr{n.aliases.of(name)}, nil
	}
	found, err := n.access.lookupIPv4(ctx, rules.Lookup, name, 0)
	// A name in NO_PROXY gets an alias too, because a connection to its real address would go to the proxy.
	if err == nil && name != HostName && (n.access.Grant.Rules.Lists(name) || n.access.Policy.Proxy != nil && rules.IsName(name) && arePublic(found)) {
		found = []netip.Addr{n.aliases.of(name)}
	}
	return found, err
}

func records[T any](found []T, convert func(T) dns.RR) []dns.RR {
	list := make([]dns.RR, len(found))
	for i, item := range found {
		list[i] = convert(item)
	}
	return list
}

// textStrings cuts a TXT record into the 255-byte strings that DNS carries,
// escaped as the dns package expects them.
func textStrings(text string) []string {
	var parts []string
	for {
		n := min(len(text), 255)
		parts = append(parts, strings.ReplaceAll(text[:n], `\`, `\\`))
		text = text[n:]
		if text == "" {
			return parts
		}
	}
}
