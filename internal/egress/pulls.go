package egress

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sandpit/sandpit/internal/egress/rules"
)

// proxiedLookupTimeout is short, since behind a proxy there may be no resolver that answers.
const proxiedLookupTimeout = 2 * time.Second

var (
	// metadataIPv6 are AWS's and Google's services.
	metadataIPv6 = []netip.Prefix{netip.MustParsePrefix("fd00:ec2::/64"), netip.MustParsePrefix("fd20:ce::254/128")}
	// nat64 addresses end in the IPv4 address that they lead to.
	nat64 = netip.MustParsePrefix("64:ff9b::/96")
)

// Pulls decides where the builder may connect to fetch an image. A Dockerfile
// names the registry, and that names the rest: redirects, token realms and the URLs of layers.
type Pulls struct {
	Policy Policy
	// Named are the operator's own registries, as host:port. They may be at private addresses.
	Named []string
}

// PullRefusal is a connection that [Pulls] does not allow.
type PullRefusal struct {
	// Destination is a host and port, with the address if the host is a name that has one.
	Destination string
	Reason      string
	// Flag is the flag of serve that would allow it, or empty if none would.
	Flag string
}

func (r *PullRefusal) Error() string {
	return fmt.Sprintf("refused a connection to %s: %s", r.Destination, r.Reason)
}

// Guard returns a transport like base that fails with a [*PullRefusal] where it may not connect.
// It takes over base, and follows its proxy.
func (p Pulls) Guard(base *http.Transport) http.RoundTripper {
	// The proxy has a transport of its own, so that trusting its address does not open that address to direct requests.
	direct := base.Clone()
	direct.Proxy, direct.DialContext = nil, p.dial
	base.OnProxyConnectResponse = func(_ context.Context, proxy *url.URL, _ *http.Request, response *http.Response) error {
		if response.StatusCode == http.StatusOK {
			return nil
		}
		return (&upstream{"HTTPS_PROXY", proxy}).statusError(response.StatusCode)
	}
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		if proxy, err := base.Proxy(r); proxy == nil && err == nil {
			return direct.RoundTrip(r)
		}
		if err := p.checkProxied(r.Context(), r.URL.Hostname(), PortOf(r.URL)); err != nil {
			if r.Body != nil {
				r.Body.Close()
			}
			return nil, err
		}
		return base.RoundTrip(r)
	})
}

// PortOf returns the port of an HTTP or HTTPS URL.
func PortOf(u *url.URL) string {
	if u.Scheme == "http" {
		return cmp.Or(u.Port(), "80")
	}
	return cmp.Or(u.Port(), "443")
}

// dial checks each address as it is about to be connected to, so a name cannot change in between.
func (p Pulls) dial(ctx context.Context, network, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	if err := p.checkName(host, port); err != nil {
		return nil, err
	}
	dialer := net.Dialer{Timeout: dialTimeout, Control: func(_, resolved string, _ syscall.RawConn) error {
		destination, err := netip.ParseAddrPort(resolved)
		if err != nil {
			return err
		}
		return p.check(host, destination, hostAddrs)
	}}
	return dialer.DialContext(ctx, network, net.JoinHostPort(p.Policy.Cluster.withoutSearch(host), port))
}

func (p Pulls) checkName(host, port string) error {
	if p.Policy.Cluster.hasName(host) {
		return &PullRefusal{Destination: rules.Printable(rules.Canonical(host)) + ":" + port, Reason: reasonClusterName}
	}
	return nil
}

// checkProxied is a best effort, because the proxy resolves the name again and may get another address.
func (p Pulls) checkProxied(ctx context.Context, host, portText string) error {
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return fmt.Errorf("bad port %q", portText)
	}
	if err := p.checkName(host, portText); err != nil {
		return err
	}
	cluster, name, isNamed := p.Policy.Cluster, rules.Canonical(host), p.isNamed(host, uint16(port))
	asked := host
	if cluster.exists() && !isNamed {
		asked = cluster.beforeProxy(name)
	}
	ctx, cancel := context.WithTimeout(ctx, proxiedLookupTimeout)
	defer cancel()
	addrs, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", asked) // the proxy may know names that we do not
	hasIPv4 := slices.ContainsFunc(addrs, func(addr netip.Addr) bool { return addr.Unmap().Is4() })
	for _, addr := range addrs {
		addr = addr.Unmap()
		if hasIPv4 && addr.Is6() && addr.IsGlobalUnicast() && !addr.IsPrivate() && !nat64.Contains(addr) && !cluster.hasAddr(addr) {
			continue // most public registries have both kinds
		}
		if err := p.check(host, netip.AddrPortFrom(addr, uint16(port)), hostAddrs); err != nil {
			return err
		}
	}
	isLocal := !strings.Contains(name, ".") || strings.HasSuffix(name, ".localhost") || strings.HasSuffix(name, ".internal")
	// A proxy may read an invalid name, such as 0x7f.1, as an address.
	if len(addrs) == 0 && !isNamed && (!rules.IsName(name) || isLocal && p.Policy.Confined || cluster.mayBeShort(name)) {
		return &PullRefusal{Destination: fmt.Sprint(rules.Printable(name), ":", port), Reason: "it is not a public name, and only the proxy could say where it leads"}
	}
	return nil
}

func (p Pulls) isNamed(host string, port uint16) bool {
	address := net.JoinHostPort(host, fmt.Sprint(port))
	return slices.ContainsFunc(p.Named, func(named string) bool { return strings.EqualFold(named, address) })
}

// check applies the policy to destination, which is host itself or an address that host resolved to.
func (p Pulls) check(host string, destination netip.AddrPort, ownAddrs func() ([]netip.Addr, error)) error {
	addr, port := realAddr(destination.Addr()), destination.Port()
	refuse := func(reason, flag string) error {
		refusal := &PullRefusal{Destination: destination.String(), Reason: reason, Flag: flag}
		if _, notAddr := netip.ParseAddr(host); notAddr != nil {
			refusal.Destination = rules.Printable(rules.Canonical(host)) + " at " + refusal.Destination
		}
		return refusal
	}
	if p.Policy.Cluster.hasAddr(destination.Addr()) { // without the address, which a name must not reveal
		shown := destination.String()
		if _, notAddr := netip.ParseAddr(host); notAddr != nil {
			shown = fmt.Sprint(rules.Printable(rules.Canonical(host)), ":", port)
		}
		return &PullRefusal{Destination: shown, Reason: reasonClusterAddr}
	}
	if isReserved(addr) {
		return refuse("it is a link-local, metadata or reserved address, which nothing opens", "")
	}
	if !p.Policy.Confined {
		return nil
	}
	own, err := ownAddrs()
	if err != nil {
		return refuse(fmt.Sprint("this machine's own addresses are unknown: ", err), "")
	}
	isOwn, permit := addr.IsLoopback() || slices.Contains(own, addr), fmt.Sprint("--permit-egress ", singleAddr(addr))
	// As in a sandbox's rules, 0.0.0.0/0 leaves the loopback closed.
	permitted := slices.ContainsFunc(p.Policy.Permitted, func(prefix netip.Prefix) bool {
		return prefix.Contains(addr) && (!addr.IsLoopback() || prefix.Addr().IsLoopback())
	})
	switch isLocalhost := addr == localhost || addr == netip.IPv6Loopback(); {
	case isOwn && port == p.Policy.APIPort:
		return refuse("it is sandpit's own API", "")
	case permitted, p.isNamed(host, port), isLocalhost && slices.Contains(p.Policy.HostPorts, port):
		return nil
	case isLocalhost:
		return refuse("it is this machine", fmt.Sprint("--allow-host ", port))
	case isOwn:
		return refuse("it is this machine", permit)
	case !addr.Is4():
		return refuse("it is not a public IPv4 address", permit)
	case len(rules.PrivateParts(singleAddr(addr))) > 0:
		return refuse("it is a private address", permit)
	}
	return nil
}

// isReserved reports whether an address is one that nothing opens, on any machine.
func isReserved(addr netip.Addr) bool {
	return addr.IsLinkLocalUnicast() || addr.IsMulticast() || rules.NeverOpened(singleAddr(addr)) ||
		slices.ContainsFunc(metadataIPv6, func(prefix netip.Prefix) bool { return prefix.Contains(addr) })
}

// realAddr returns the address that a mapped, NAT64 or unspecified address leads to.
func realAddr(addr netip.Addr) netip.Addr {
	addr = addr.Unmap().WithZone("")
	switch {
	case addr.IsUnspecified():
		return localhost
	case nat64.Contains(addr):
		return netip.AddrFrom4([4]byte(addr.AsSlice()[12:]))
	}
	return addr
}
