package egress

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/egress/rules"
)

const (
	// preambleTimeout is how long a guest has to send a connection's preamble: the
	// HTTP request line or TLS ClientHello that names its server.
	preambleTimeout = 30 * time.Second
	// maxEarlyConnAge is how long a server is assumed to keep an idle connection open.
	maxEarlyConnAge = 2 * time.Second
	// Behind a proxy, a guest that is silent for serverFirstDelay may be waiting for its server to speak. If the
	// server cannot be reached, the guest still has lateRequestTimeout to send an HTTP request.
	serverFirstDelay, lateRequestTimeout = 250 * time.Millisecond, 5 * time.Second
)

// namedFlow is a guest's connection to an alias. The gateway dials by name, and
// reads the SNI or Host, since one server may answer to names that are not allowed.
type namedFlow struct {
	*Gateway
	access Access
	alias  netip.AddrPort
	// name is what the alias stands for. It is empty if that is unknown.
	name string
	// proxied flows are dialled after their preamble, which shows whether the proxy is to get requests or a tunnel.
	proxied bool
	// byAddress marks a proxied flow to a real address. name is then that address, and SNI and Host are ignored.
	byAddress bool
	guestSide *guestConn // set by serve

	mu sync.Mutex
	// early is the connection to name that was made before the guest's was accepted, until it is taken.
	early     *peekConn
	dialledAt time.Time
}

func (g *Gateway) connectByName(ctx context.Context, access Access, name string, alias netip.AddrPort) (serve func(*guestConn), release func(), err error) {
	f := &namedFlow{Gateway: g, access: access, alias: alias, name: name}
	if name == "" {
		return f.serve, func() {}, nil
	}
	f.proxied, err = access.isProxied(ctx, name, alias.Port())
	if f.proxied || err != nil {
		return f.serve, func() {}, err
	}
	server, err := access.dialName(ctx, name, alias.Port())
	if err != nil {
		return nil, nil, err
	}
	g.limitServerBuffers(server)
	f.early, f.dialledAt = &peekConn{halfCloser: server}, time.Now()
	return f.serve, g.closeWithGateway(server), nil
}

func (f *namedFlow) serve(conn *guestConn) {
	defer conn.Close()
	f.guestSide = conn
	guest, port := &peekConn{halfCloser: conn}, f.alias.Port()
	if f.proxied && !isWebPort(port) && !guest.sendsWithin(serverFirstDelay) {
		server, err := f.dial(f.ctx, f.name, f.access.dialOut)
		if err == nil {
			defer f.closeWithGateway(server)()
			f.early, f.dialledAt = &peekConn{halfCloser: server}, time.Now()
		} else if !guest.sendsWithin(lateRequestTimeout) {
			f.report(err)
			return
		}
	}
	onlyWeb := isWebPort(port) && f.hasRules()
	if f.early != nil && awaitEither(guest, f.early) {
		if len(f.early.ahead) > 0 && !onlyWeb { // such as SSH, where the server speaks first
			f.guestSide.join(guest, f.early)
		}
		return
	}

	_ = guest.SetReadDeadline(time.Now().Add(preambleTimeout)) // a read reports a closed connection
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
		f.refuse("its first message is cut short or is not valid TLS")
	case isHTTP:
		f.servePlain(guest)
	case len(f.access.Grant.Rules.SecretsFor(serverName)) > 0:
		f.terminateTLS(guest, serverName)
	case serverName != "":
		f.passTLS(guest, serverName)
	case !onlyWeb && f.early != nil:
		f.guestSide.join(guest, f.early)
	case len(guest.ahead) == 0:
	case !onlyWeb:
		f.pass(guest, f.name)
	default:
		f.refuse("on ports 80 and 443 a name rule allows only HTTP, and TLS that names its server")
	}
}

// hasRules is false for a flow that is inspected only to route it through the proxy.
func (f *namedFlow) hasRules() bool {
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

func (f *namedFlow) passTLS(guest *peekConn, serverName string) {
	if err := f.access.checkName(rules.Connection, serverName, f.alias.Port()); err != nil {
		f.report(err)
		return
	}
	f.pass(guest, f.serverFor(serverName))
}

func (f *namedFlow) pass(guest *peekConn, name string) {
	server, err := f.dial(f.ctx, name, f.access.dialOut)
	if err != nil {
		f.report(err)
		return
	}
	defer f.closeWithGateway(server)()
	f.guestSide.join(guest, server)
}

// serverFor returns the name to dial for a guest that asks for an allowed one.
func (f *namedFlow) serverFor(asked string) string {
	if wildcardAliases.Contains(f.alias.Addr()) {
		return asked
	}
	return f.name
}

// dial uses the early connection if it is to this name and recent, and otherwise closes it.
func (f *namedFlow) dial(ctx context.Context, name string, dial dialFunc) (halfCloser, error) {
	f.mu.Lock()
	early := f.early
	f.early = nil
	f.mu.Unlock()
	if early != nil && name == f.name && time.Since(f.dialledAt) < maxEarlyConnAge {
		return early, nil
	} else if early != nil {
		early.Close()
	}

	return f.dialCounted(ctx, name, dial)
}

// dialCounted counts a connection as the guest's, since one connection of HTTP/2 can call for many.
func (f *namedFlow) dialCounted(ctx context.Context, name string, dial dialFunc) (halfCloser, error) {
	if !f.acquireFlow() {
		return nil, tooManyFlows(refuseName(rules.Connection, name, f.alias.Port(), ""))
	}
	server, err := dial(ctx, name, f.alias.Port())
	if err != nil {
		f.releaseFlow()
		return nil, err
	}
	f.limitServerBuffers(server)
	return notifyOnClose(server, f.releaseFlow), nil
}

// closeNotifier is a connection that calls closed when it is first closed.
type closeNotifier struct {
	halfCloser
	closed func()
}

func notifyOnClose(conn halfCloser, closed func()) closeNotifier {
	return closeNotifier{conn, sync.OnceFunc(closed)}
}

func (c closeNotifier) Close() error {
	defer c.closed()
	return c.halfCloser.Close()
}
