package egress

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/egress/rules"
)

const (
	// greetingTimeout is how long a guest has to finish a greeting, or to begin one that must name its server.
	greetingTimeout = 30 * time.Second
	// freshFor is how long a server can be counted on to keep a silent connection.
	freshFor = 2 * time.Second
	// Behind a proxy, a guest that is silent for silentFor may be waiting for its server to speak.
	// If that cannot be reached, the guest has lastCallFor to show that it speaks HTTP after all.
	silentFor, lastCallFor = 250 * time.Millisecond, 5 * time.Second
)

// namedFlow is a guest's connection to an alias. The gateway dials by name, and
// reads the SNI or Host, since one server may answer to names that are not allowed.
type namedFlow struct {
	*Gateway
	alias netip.AddrPort
	// name is what the alias stands for. It is empty if that is unknown.
	name string
	// proxied flows are dialled after their greeting, which shows whether the proxy is to get requests or a tunnel.
	proxied bool
	// byAddress is a proxied flow to a real address. That is then its name, and no SNI or Host counts.
	byAddress bool
	near      *guestConn // set by serve

	mu sync.Mutex
	// early is the connection to name that was made before the guest's was accepted, until it is taken.
	early     *peeked
	dialledAt time.Time
}

func (g *Gateway) connectByName(ctx context.Context, name string, alias netip.AddrPort) (serve func(*guestConn), release func(), err error) {
	f := &namedFlow{Gateway: g, alias: alias, name: name}
	if name == "" {
		return f.serve, func() {}, nil
	}
	f.proxied, err = g.access.isProxied(ctx, name, alias.Port())
	if f.proxied || err != nil {
		return f.serve, func() {}, err
	}
	server, err := g.access.dialName(ctx, name, alias.Port())
	if err != nil {
		return nil, nil, err
	}
	g.rationFar(server)
	f.early, f.dialledAt = &peeked{halfCloser: server}, time.Now()
	return f.serve, g.closeWithGateway(server), nil
}

func (f *namedFlow) serve(conn *guestConn) {
	defer conn.Close()
	f.near = conn
	guest, port := &peeked{halfCloser: conn}, f.alias.Port()
	if f.proxied && !isWebPort(port) && !guest.speaksWithin(silentFor) {
		server, err := f.dial(f.ctx, f.name, f.access.dialOut)
		if err == nil {
			defer f.closeWithGateway(server)()
			f.early, f.dialledAt = &peeked{halfCloser: server}, time.Now()
		} else if !guest.speaksWithin(lastCallFor) {
			f.report(err)
			return
		}
	}
	onlyWeb := isWebPort(port) && f.isRuled()
	if f.early != nil && awaitEither(guest, f.early) {
		if len(f.early.ahead) > 0 && !onlyWeb { // such as SSH, where the server speaks first
			f.near.join(guest, f.early)
		}
		return
	}

	_ = guest.SetReadDeadline(time.Now().Add(greetingTimeout)) // a read reports a closed connection
	isHTTP, err := guest.isHTTP()
	var serverName string
	if err == nil && guest.isTLS() && !f.byAddress {
		serverName, err = guest.serverName()
	}
	_ = guest.SetReadDeadline(time.Time{})

	serverName = rules.Canonical(serverName)
	switch {
	case f.name == "" && !isHTTP && serverName == "":
		f.refuse("the address dates from before a snapshot or a restart; look the name up again")
	case err != nil && len(guest.ahead) > 0:
		f.refuse("its greeting is cut short or is not valid TLS")
	case isHTTP:
		f.servePlain(guest)
	case len(f.access.Grant.Rules.SecretsFor(serverName)) > 0:
		f.endTLS(guest, serverName)
	case serverName != "":
		f.passTLS(guest, serverName)
	case !onlyWeb && f.early != nil:
		f.near.join(guest, f.early)
	case len(guest.ahead) == 0:
	case !onlyWeb:
		f.pass(guest, f.name)
	default:
		f.refuse("on ports 80 and 443 a name rule allows only HTTP, and TLS that names its server")
	}
}

// isRuled is false for a flow that is read only for the proxy's sake.
func (f *namedFlow) isRuled() bool {
	r := f.access.Grant.Rules
	return !f.byAddress && (r.Restricted || r.Lists(f.name))
}

func (f *namedFlow) refuse(reason string) {
	refusal := refuseName(rules.Connection, f.name, f.alias.Port(), reason)
	if f.name == "" {
		refusal.Destination = f.alias
	}
	f.refused(refusal)
}

func (f *namedFlow) passTLS(guest *peeked, serverName string) {
	if err := f.access.checkName(rules.Connection, serverName, f.alias.Port()); err != nil {
		f.report(err)
		return
	}
	f.pass(guest, f.serverFor(serverName))
}

func (f *namedFlow) pass(guest *peeked, name string) {
	server, err := f.dial(f.ctx, name, f.access.dialOut)
	if err != nil {
		f.report(err)
		return
	}
	defer f.closeWithGateway(server)()
	f.near.join(guest, server)
}

// serverFor returns the name to dial for a guest that asks for an allowed one.
func (f *namedFlow) serverFor(asked string) string {
	if matchedAliases.Contains(f.alias.Addr()) {
		return asked
	}
	return f.name
}

// dial uses the early connection if that will do, and otherwise ends it.
func (f *namedFlow) dial(ctx context.Context, name string, dial dialFunc) (halfCloser, error) {
	f.mu.Lock()
	early := f.early
	f.early = nil
	f.mu.Unlock()
	if early != nil && name == f.name && time.Since(f.dialledAt) < freshFor {
		return early, nil
	} else if early != nil {
		early.Close()
	}

	return f.dialCounted(ctx, name, dial)
}

// dialCounted counts a connection as the guest's, since one connection of HTTP/2 can call for many.
func (f *namedFlow) dialCounted(ctx context.Context, name string, dial dialFunc) (halfCloser, error) {
	if !f.admit() {
		return nil, tooMany(refuseName(rules.Connection, name, f.alias.Port(), ""))
	}
	server, err := dial(ctx, name, f.alias.Port())
	if err != nil {
		f.release()
		return nil, err
	}
	f.rationFar(server)
	return watchClose(server, f.release), nil
}

// watched is a connection that says when it is first closed.
type watched struct {
	halfCloser
	closed func()
}

func watchClose(conn halfCloser, closed func()) watched { return watched{conn, sync.OnceFunc(closed)} }

func (c watched) Close() error {
	defer c.closed()
	return c.halfCloser.Close()
}
