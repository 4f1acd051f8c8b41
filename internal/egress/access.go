package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sandpit/sandpit/internal/egress/rules"
)

const dialTimeout = 30 * time.Second

// Access decides what one guest or build may reach, and dials it.
type Access struct {
	Policy Policy
	Grant  rules.Grant
}

type dialFunc func(ctx context.Context, host string, port uint16) (halfCloser, error)

// dialDirect connects to an address or a [rules.Canonical] name, and fails with a [Refusal] where the rules forbid that.
func (a Access) dialDirect(ctx context.Context, host string, port uint16) (halfCloser, error) {
	if addr, notAddr := netip.ParseAddr(host); notAddr == nil {
		return a.dial(ctx, "", netip.AddrPortFrom(addr, port))
	}
	return a.dialName(ctx, host, port)
}

// checkName returns a [Refusal] for a name that the rules do not allow. Such a name
// must not even be resolved, since a query can carry data.
func (a Access) checkName(attempt rules.Attempt, name string, port uint16) error {
	if a.Policy.Cluster.hasName(name) {
		return refuseName(attempt, name, port, reasonClusterName)
	}
	if !a.Grant.Rules.Restricted || a.Grant.Rules.Lists(name) {
		return nil
	}
	refusal := a.unlisted(refuseName(attempt, name, port, ""), name)
	if !rules.IsName(name) {
		refusal.Rule = ""
	}
	return refusal
}

// unlisted completes the refusal of something for which the rules lack an entry.
func (a Access) unlisted(refusal rules.Refusal, entry string) rules.Refusal {
	r, whose := a.Grant.Rules, "sandbox"
	refusal.Rule, refusal.ByLaunch = entry, a.Grant.OnlyLaunchCloses(entry)
	if refusal.ByLaunch {
		whose = "launch"
	}
	refusal.Reason = "it is not in the " + whose + "'s egress rules"
	if len(r.Allow)+len(r.Secrets) == 0 {
		refusal.Reason = "the " + whose + "'s egress is none"
	}
	return refusal
}

// dialName resolves a name once, and dials only addresses that it has checked.
func (a Access) dialName(ctx context.Context, name string, port uint16) (halfCloser, error) {
	if err := a.checkName(rules.Connection, name, port); err != nil {
		return nil, err
	}
	addrs, err := a.lookupIPv4(ctx, rules.Connection, name, port)
	if err != nil {
		return nil, err
	}
	var failures []error
	for _, addr := range addrs {
		conn, err := a.dial(ctx, name, netip.AddrPortFrom(addr, port))
		if err == nil {
			return conn, nil
		}
		failures = append(failures, err)
	}
	if len(failures) == 0 {
		return nil, fmt.Errorf("%s has no IPv4 address", name)
	}
	return nil, errors.Join(failures...)
}

func (a Access) dial(ctx context.Context, name string, destination netip.AddrPort) (halfCloser, error) {
	target, err := a.target(name, destination, hostAddrs)
	if err != nil {
		return nil, err
	}
	dialer := net.Dialer{Timeout: dialTimeout}
	conn, err := dialer.DialContext(ctx, "tcp", target)
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}

// target returns the address that the host dials for a guest's destination.
// Name is empty, or an allowed name that the host itself resolved to it.
func (a Access) target(name string, destination netip.AddrPort, ownAddrs func() ([]netip.Addr, error)) (string, error) {
	addr, port := destination.Addr(), destination.Port()
	refusal := rules.Refusal{Attempt: rules.Connection, Name: name, Destination: destination}
	refuse := func(rule, format string, args ...any) (string, error) {
		refusal.Rule, refusal.Reason = rule, fmt.Sprintf(format, args...)
		return "", refusal
	}
	own, err := ownAddrs()
	if err != nil {
		return refuse("", "this machine's own addresses are unknown: %v", err)
	}
	isOwn := addr == GatewayAddr || addr.IsLoopback() || slices.Contains(own, addr)
	isPrivate := len(rules.PrivateParts(singleAddr(addr))) > 0
	rule := singleAddr(addr).String()

	switch {
	case a.Policy.Cluster.hasAddr(addr), addr == GatewayAddr && a.Policy.Cluster.hasAddr(localhost):
		return refuse("", reasonClusterAddr)
	case a.Grant.Rules.Denies(addr):
		return refuse("", "the launch's rules deny that address")
	case isOwn && port == a.Policy.APIPort:
		return refuse("", "it is sandpit's own API; egress.selfTerminate lets a MicroVM terminate itself")
	case addr == GatewayAddr && a.opens(localhost) && a.Policy.permits(singleAddr(localhost)):
		return netip.AddrPortFrom(localhost, port).String(), nil
	case addr == GatewayAddr && !slices.Contains(a.Policy.HostPorts, port):
		return refuse("", "it is this machine; --allow-host %d opens that port", port)
	case addr == GatewayAddr && a.checkName(rules.Connection, HostName, port) != nil:
		return "", a.unlisted(refusal, HostName)
	case addr == GatewayAddr:
		return fmt.Sprint("localhost:", port), nil // by name: some servers listen on ::1 alone
	case addr.IsLinkLocalUnicast():
		return refuse("", "it is a link-local address, which no rule opens")
	case !addr.Is4(), rules.NeverOpened(singleAddr(addr)):
		return refuse("", "it is not a public IPv4 address, and no rule opens it")
	case !isOwn && !isPrivate && (name != "" || !a.Grant.Rules.Restricted || a.opens(addr)):
		return destination.String(), nil
	case !isOwn && !isPrivate:
		return "", a.unlisted(refusal, rule)
	case a.opens(addr) && !a.Grant.Rules.PublicOnly && a.Policy.permits(singleAddr(addr)):
		return destination.String(), nil
	}

	reason := "it is a private address"
	if isOwn {
		reason = "it is this machine"
	}
	if a.opens(addr) {
		rule = ""
	}
	if !a.Policy.permits(singleAddr(addr)) {
		reason += fmt.Sprintf(", and the server has no --permit-egress %s", singleAddr(addr))
	}
	return refuse(rule, "%s", reason)
}

// opens reports whether a CIDR of the rules covers an address.
func (a Access) opens(addr netip.Addr) bool { return a.Grant.Rules.Opens(singleAddr(addr)) }

// hostAddrs is read for each connection, since a laptop's addresses change.
func hostAddrs() ([]netip.Addr, error) {
	interfaces, err := net.InterfaceAddrs()
	var addrs []netip.Addr
	for _, i := range interfaces {
		if network, ok := i.(*net.IPNet); ok {
			addr, _ := netip.AddrFromSlice(network.IP)
			addrs = append(addrs, addr.Unmap())
		}
	}
	return addrs, err
}

// A guest has this many refusals reported at once, and then so many each second.
const refusalBurst, refusalsPerSecond = 100, 2

// refuseName is the refusal of a name that has not been resolved, or of an address that stands in its place.
func refuseName(attempt rules.Attempt, name string, port uint16, reason string) rules.Refusal {
	if addr, notAddr := netip.ParseAddr(name); notAddr == nil && addr.Is4() && attempt != rules.Lookup {
		return rules.Refusal{Attempt: attempt, Destination: netip.AddrPortFrom(addr, port), Reason: reason}
	}
	return rules.Refusal{Attempt: attempt, Name: name, Destination: netip.AddrPortFrom(netip.Addr{}, port), Reason: reason}
}

// throttled keeps a guest from filling the log with refusals.
func throttled(report func(rules.Refusal)) func(rules.Refusal) {
	limiter := rate.NewLimiter(refusalsPerSecond, refusalBurst)
	var skipped atomic.Int64
	return func(refusal rules.Refusal) {
		if !limiter.Allow() {
			skipped.Add(1)
			return
		}
		refusal.Skipped = int(skipped.Swap(0))
		report(refusal)
	}
}
