package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/miekg/dns"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
	"gvisor.dev/gvisor/pkg/waiter"

	"github.com/sandpit/sandpit/internal/egress/rules"
)

// dnsIdleTimeout is how long a guest's DNS socket is remembered after its last query. It
// counts as a flow meanwhile, so a busy gateway forgets it sooner.
const dnsIdleTimeout, busyDNSIdleTimeout = 2 * time.Second, 100 * time.Millisecond

// The gateway answers at these itself. They are where AWS has them.
var (
	resolver        = netip.MustParseAddrPort("169.254.169.253:53")
	metadataService = netip.MustParseAddrPort("169.254.169.254:80")
)

var apiService = netip.MustParseAddrPort(strings.TrimPrefix(rules.APIEndpoint, "http://") + ":80")

func (g *Gateway) forwardTCP(request *tcp.ForwarderRequest) {
	allowed, end := g.handshakes.begin()
	destination := destinationOf(request.ID())
	if !g.awaitOpen(allowed) || !g.acquireFlowTo(destination) {
		request.Complete(true)
		end()
		return
	}
	defer g.releaseFlow()

	// The server is dialled first, so that a closed or forbidden port shows in the guest as a refused connection.
	current := g.rules.Load()
	serve, release, err := g.connect(allowed, current, destination)
	if err != nil {
		g.report(err)
		request.Complete(true)
		end()
		return
	}
	var queue waiter.Queue
	endpoint, endpointErr := request.CreateEndpoint(&queue)
	request.Complete(endpointErr != nil)
	end()
	if endpointErr != nil {
		release()
		return
	}
	defer current.track(endpoint)()
	guest, releaseBuffers := g.newGuestConn(&queue, endpoint)
	defer releaseBuffers()
	serve(guest)
	release()
	g.awaitDrained(endpoint)
}

// connect returns a function that serves a connection to destination, and one that then closes the server's side.
func (g *Gateway) connect(ctx context.Context, current *ruleSet, destination netip.AddrPort) (serve func(*guestConn), release func(), err error) {
	access := current.access
	switch {
	case destination == resolver:
		return func(guest *guestConn) { g.serveDNS(guest, false) }, func() {}, nil
	case destination == metadataService && g.metadata != nil:
		return func(guest *guestConn) { serveHTTP(guest, g.metadata) }, func() {}, nil
	case destination == apiService && access.Grant.API != nil:
		return func(guest *guestConn) { serveHTTP(guest, access.Grant.API) }, func() {}, nil
	}
	if name, isAlias := current.aliases.nameOf(destination.Addr()); isAlias {
		return g.connectByName(ctx, access, name, destination)
	}
	if proxied, _ := access.isProxied(ctx, destination.Addr().String(), destination.Port()); proxied { // only a name can fail
		f := &namedFlow{Gateway: g, access: access, alias: destination, name: destination.Addr().String(), byAddress: true, proxied: true}
		return f.serve, func() {}, nil
	}
	server, err := access.dial(ctx, "", destination)
	if err != nil {
		return nil, nil, err
	}
	g.limitServerBuffers(server)
	return func(guest *guestConn) { guest.join(guest, server) }, g.closeWithGateway(server), nil
}

// closeWithGateway closes a connection when the gateway closes, or when closeNow is called.
func (g *Gateway) closeWithGateway(server net.Conn) (closeNow func()) {
	stopWatching := context.AfterFunc(g.ctx, func() { server.Close() })
	return func() {
		stopWatching()
		server.Close()
	}
}

// report passes on an error that is a refusal. Others are the network's, and the guest sees them itself.
func (g *Gateway) report(err error) {
	if refusal, ok := errors.AsType[rules.Refusal](err); ok {
		g.refused(refusal)
	}
}

// forwardUDP takes DNS queries alone; the rest get "port unreachable". It runs
// on the link's receiving goroutine, so it must not block.
func (g *Gateway) forwardUDP(request *udp.ForwarderRequest) (handled bool) {
	if destination := destinationOf(request.ID()); destination != resolver {
		g.refused(rules.Refusal{Attempt: rules.Datagram, Destination: destination, Reason: "no rule opens UDP; use TCP, and the resolver in /etc/resolv.conf"})
		return false
	}
	if !g.acquireFlowTo(resolver) {
		return false
	}
	var queue waiter.Queue
	endpoint, err := request.CreateEndpoint(&queue)
	if err != nil {
		g.releaseFlow()
		return false
	}
	go func() {
		defer g.releaseFlow()
		g.serveDNS(gonet.NewUDPConn(&queue, endpoint), true)
	}()
	return true
}

func (g *Gateway) serveDNS(guest net.Conn, overUDP bool) {
	defer guest.Close()
	if !g.awaitOpen(g.ctx) {
		return
	}
	conn := dns.Conn{Conn: guest, UDPSize: dns.DefaultMsgSize}
	for {
		timeout := dnsIdleTimeout
		if overUDP && g.isBusy() {
			timeout = busyDNSIdleTimeout
		}
		_ = conn.SetReadDeadline(time.Now().Add(timeout)) // the read reports a closed connection
		query, err := conn.ReadMsgHeader(nil)
		if err != nil {
			return
		}
		reply := g.rules.Load().answer(g.ctx, query, overUDP)
		if reply == nil {
			return
		}
		if _, err := conn.Write(reply); err != nil {
			return
		}
	}
}

// awaitOpen reports false if ctx has ended.
func (g *Gateway) awaitOpen(ctx context.Context) bool {
	select {
	case <-g.opened:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// acquireFlow counts a flow, unless there are too many. Undo it with releaseFlow.
func (g *Gateway) acquireFlow() bool {
	select {
	case g.flows <- struct{}{}:
		return true
	default:
		return false
	}
}

// acquireFlowTo is acquireFlow, but reports a refusal.
func (g *Gateway) acquireFlowTo(destination netip.AddrPort) bool {
	admitted := g.acquireFlow()
	if !admitted {
		g.refused(tooManyFlows(rules.Refusal{Attempt: rules.Connection, Destination: destination}))
	}
	return admitted
}

func tooManyFlows(refusal rules.Refusal) rules.Refusal {
	refusal.Reason = fmt.Sprintf("the guest already has %d connections open", maxFlows)
	return refusal
}

func (g *Gateway) releaseFlow() { <-g.flows }
