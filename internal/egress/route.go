package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/sandpit/sandpit/internal/egress/rules"
)

const (
	// unansweredTTL is how long a name is not looked up again after its lookup timed out.
	unansweredTTL = time.Minute
	maxUnanswered = 4096
)

// localDomains are the top-level domains of private networks. Most are in RFC 6762, appendix G.
var localDomains = []string{"arpa", "corp", "home", "internal", "intranet", "lan", "local", "localdomain", "localhost", "private", "svc"}

// Proxy is the HTTP proxy through which this machine reaches the internet. Guests know nothing
// of it: their connections are passed on to it once the rules allow them. It is safe for concurrent use.
type Proxy struct {
	// plain is the proxy for plain HTTP, and tunnels the proxy for everything else. Either may be nil.
	plain, tunnels *upstream
	// unlessExempt returns nil for a URL that NO_PROXY covers.
	unlessExempt func(*url.URL) (*url.URL, error)

	mu sync.Mutex
	// unanswered holds the time of each lookup that timed out.
	unanswered map[string]time.Time
}

// ProxyFromEnvironment reads HTTP_PROXY, HTTPS_PROXY and NO_PROXY, in either case. It returns nil if there is no proxy.
func ProxyFromEnvironment() *Proxy { return newProxy(*httpproxy.FromEnvironment()) }

func newProxy(config httpproxy.Config) *Proxy {
	p := &Proxy{
		plain:        parseUpstream("HTTP_PROXY", config.HTTPProxy),
		tunnels:      parseUpstream("HTTPS_PROXY", config.HTTPSProxy),
		unlessExempt: (&httpproxy.Config{HTTPSProxy: "any", NoProxy: config.NoProxy}).ProxyFunc(),
		unanswered:   map[string]time.Time{},
	}
	if p.plain == nil && p.tunnels == nil {
		return nil
	}
	return p
}

// IsNamedBy reports whether a variable, such as https_proxy, would have a program dial the proxy itself.
func (p *Proxy) IsNamedBy(variable, value string) bool {
	named := parseUpstream(variable, value)
	if !strings.HasSuffix(strings.ToLower(variable), "_proxy") || named == nil || named.url == nil {
		return false
	}
	return slices.ContainsFunc([]*upstream{p.plain, p.tunnels}, func(own *upstream) bool {
		return own != nil && own.url != nil && strings.EqualFold(own.address(), named.address())
	})
}

func (p *Proxy) exempts(host string, port uint16) bool {
	proxy, _ := p.unlessExempt(&url.URL{Scheme: "https", Host: net.JoinHostPort(host, fmt.Sprint(port))}) // fails only for http
	return proxy == nil
}

// resolve returns nothing for a name that this machine cannot resolve, as is usual behind a proxy.
func (p *Proxy) resolve(ctx context.Context, name string) []netip.Addr {
	p.mu.Lock()
	asked, known := p.unanswered[name]
	p.mu.Unlock()
	if known && time.Since(asked) < unansweredTTL {
		return nil
	}
	brief, cancel := context.WithTimeout(ctx, proxiedLookupTimeout)
	defer cancel()
	addrs, err := net.DefaultResolver.LookupNetIP(brief, "ip", name)
	if failure, ok := errors.AsType[*net.DNSError](err); ok && failure.IsTimeout && ctx.Err() == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		if len(p.unanswered) >= maxUnanswered {
			clear(p.unanswered)
		}
		p.unanswered[name] = time.Now()
	}
	return addrs
}

// isProxied reports whether a name or address goes through the proxy. Only those that are allowed
// and public do. The rest are dialled directly, where the rules are checked.
func (a Access) isProxied(ctx context.Context, host string, port uint16) (bool, error) {
	proxy := a.Policy.Proxy
	// A proxy on this machine could resolve any name to the loopback, where the API is.
	if proxy == nil || host == HostName || port == a.Policy.APIPort && port != 0 || proxy.exempts(host, port) {
		return false, nil
	}
	if len(a.Grant.Rules.Deny) > 0 { // the proxy could resolve a name to a denied address
		return false, nil
	}
	if addr, notAddr := netip.ParseAddr(host); notAddr == nil {
		_, refused := a.target("", netip.AddrPortFrom(addr, port), hostAddrs)
		return refused == nil && arePublic([]netip.Addr{addr}), nil
	}
	// A proxy may read an invalid name, such as 0x7f.1, as an address.
	if !rules.IsName(host) || a.checkName(rules.Connection, host, port) != nil {
		return false, nil
	}
	cluster := a.Policy.Cluster
	addrs := proxy.resolve(ctx, cluster.beforeProxy(host))
	dot := strings.LastIndexByte(host, '.')
	switch isLocal := dot < 0 || slices.Contains(localDomains, host[dot+1:]) || cluster.mayBeShort(host); {
	case ctx.Err() != nil:
		return false, context.Cause(ctx)
	case isLocal && len(addrs) == 0:
		return false, refuseName(rules.Connection, host, port, "it is not a public name, and only the proxy could say where it leads")
	default:
		return !isLocal && arePublic(addrs) && !slices.ContainsFunc(addrs, cluster.hasAddr), nil
	}
}

// arePublic judges IPv6 addresses too, since a proxy may prefer them.
func arePublic(addrs []netip.Addr) bool {
	own, err := hostAddrs()
	return err == nil && !slices.ContainsFunc(addrs, func(addr netip.Addr) bool {
		addr = realAddr(addr)
		return !addr.IsGlobalUnicast() || addr.IsPrivate() || slices.Contains(own, addr) ||
			rules.NeverOpened(singleAddr(addr)) || len(rules.PrivateParts(singleAddr(addr))) > 0
	})
}

// dialOut connects to a name or address, through the proxy's tunnel if it is proxied.
func (a Access) dialOut(ctx context.Context, host string, port uint16) (halfCloser, error) {
	if a.Policy.Proxy == nil || a.Policy.Proxy.tunnels == nil {
		return a.dialDirect(ctx, host, port)
	}
	if proxied, err := a.isProxied(ctx, host, port); err != nil {
		return nil, err
	} else if !proxied {
		return a.dialDirect(ctx, host, port)
	}
	conn, err := a.Policy.Proxy.tunnels.tunnel(ctx, net.JoinHostPort(host, fmt.Sprint(port)))
	// Few proxies open ports other than 80 and 443, and a machine that has a proxy may reach a database without it.
	if err != nil && !isWebPort(port) && len(a.Policy.Proxy.resolve(ctx, host)) > 0 {
		if direct, directErr := a.dialDirect(ctx, host, port); directErr == nil {
			return direct, nil
		}
	}
	return conn, asRefusal(err, rules.Connection, host, port)
}

func isWebPort(port uint16) bool { return port == 80 || port == 443 }

// asRefusal turns a proxy's failure into a refusal, so that it is logged: the guest cannot see its cause.
func asRefusal(err error, attempt rules.Attempt, host string, port uint16) error {
	failure, ok := errors.AsType[proxyError](err)
	if !ok {
		return err
	}
	refusal := refuseName(attempt, host, port, failure.Error())
	refusal.ByProxy = true
	return refusal
}
