package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/link/ethernet"
	"gvisor.dev/gvisor/pkg/tcpip/network/arp"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"

	"github.com/sandpit/sandpit/internal/egress/rules"
)

const (
	nicID = 1
	// maxFlows bounds a guest's open connections and DNS queries together.
	maxFlows = 1024
	// maxHandshakes bounds the connections that are still being dialled.
	maxHandshakes = 512
	// receiveWindowBytes is small enough for a burst from the guest to fit the
	// link, which would otherwise drop it.
	receiveWindowBytes = 256 << 10
)

// Gateway serves one guest's link. It is safe for concurrent use.
type Gateway struct {
	policy     Policy
	refused    func(rules.Refusal)
	link       net.Conn
	nic        *channel.Endpoint
	stack      *stack.Stack
	flows      chan struct{} // a semaphore for maxFlows
	requests   chan struct{} // a semaphore for maxRequests
	largeFlows chan struct{} // a semaphore for maxLargeFlows
	pumps      sync.WaitGroup
	held       atomic.Bool // frames for the guest are dropped

	handshakes handshakes

	opened   chan struct{}
	openOnce sync.Once
	// These are set before opened is closed.
	metadata http.Handler
	rules    atomic.Pointer[ruleSet]

	ctx       context.Context // ends with Close
	cancel    context.CancelFunc
	closeOnce sync.Once
}

// NewGateway takes over gatewayEnd. Until Open, the guest can be dialled but
// reaches nothing. Refusals are reported to refused, from many goroutines,
// at a bounded rate.
func NewGateway(gatewayEnd *os.File, policy Policy, refused func(rules.Refusal)) (*Gateway, error) {
	link, err := net.FileConn(gatewayEnd)
	gatewayEnd.Close()
	if err != nil {
		return nil, fmt.Errorf("opening the guest's link: %w", err)
	}
	g := &Gateway{
		policy:     policy,
		refused:    throttled(refused),
		requests:   make(chan struct{}, maxRequests),
		link:       link,
		nic:        channel.New(queuedFrames, maxFrameBytes, GatewayMAC),
		flows:      make(chan struct{}, maxFlows),
		largeFlows: make(chan struct{}, maxLargeFlows),
		opened:     make(chan struct{}),
		stack: stack.New(stack.Options{
			NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol, arp.NewProtocol},
			TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
		}),
	}
	g.ctx, g.cancel = context.WithCancel(context.Background())

	g.handshakes.allow(g.ctx)
	g.nic.LinkEPCapabilities = stack.CapabilityRXChecksumOffload
	if !isMachineLink(link) {
		g.nic.LinkEPCapabilities |= stack.CapabilityTXChecksumOffload
	}
	if err := g.configure(); err != nil {
		g.Close()
		return nil, err
	}
	g.pumps.Go(func() { receiveFrames(link, g.nic) })
	g.pumps.Go(func() { sendFrames(g.ctx, link, g.nic, &g.held) })
	return g, nil
}

func (g *Gateway) configure() error {
	s := g.stack
	s.SetTransportProtocolHandler(tcp.ProtocolNumber, tcp.NewForwarder(s, receiveWindowBytes, maxHandshakes, g.forwardTCP).HandlePacket)
	s.SetTransportProtocolHandler(udp.ProtocolNumber, udp.NewForwarder(s, g.forwardUDP).HandlePacket)
	s.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: nicID}})

	sack := tcpip.TCPSACKEnabled(true)
	window := tcpip.TCPReceiveBufferSizeRangeOption{Min: tcp.MinBufferSize, Default: receiveWindowBytes, Max: receiveWindowBytes}
	for _, err := range []tcpip.Error{
		s.SetTransportProtocolOption(tcp.ProtocolNumber, &sack),
		s.SetTransportProtocolOption(tcp.ProtocolNumber, &window),
		s.SetTransportProtocolOption(tcp.ProtocolNumber, &tcpip.TCPSendBufferSizeRangeOption{Min: tcp.MinBufferSize, Default: sendBufferBytes, Max: sendBufferBytes}),
		// With no listener to hand it to, a connection in TIME_WAIT would drop the SYN of the guest's next
		// from that port, for a minute. gVisor picks ports at random, and the link has no stray segments to wait for.
		s.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPTimeWaitTimeoutOption(0))),
		s.CreateNIC(nicID, ethernet.New(g.nic)),
		s.AddProtocolAddress(nicID, tcpip.ProtocolAddress{
			Protocol:          ipv4.ProtocolNumber,
			AddressWithPrefix: tcpip.AddressWithPrefix{Address: tcpip.AddrFrom4(GatewayAddr.As4()), PrefixLen: PrefixBits},
		}, stack.AddressProperties{}),
		s.AddStaticNeighbor(nicID, ipv4.ProtocolNumber, tcpip.AddrFrom4(GuestAddr.As4()), GuestMAC),
		// The gateway receives for every address, and answers as it.
		s.SetPromiscuousMode(nicID, true),
		s.SetSpoofing(nicID, true),
	} {
		if err != nil {
			return errors.New("setting up the gateway: " + err.String())
		}
	}
	return nil
}

// Open lets the guest out, starting with the connections that it has been waiting on.
// Its requests to the metadata address go to metadata, or are refused if that
// is nil. They never leave this process.
func (g *Gateway) Open(metadata http.Handler, grant rules.Grant) {
	g.openOnce.Do(func() {
		if grant.Metadata != nil {
			metadata = grant.Metadata
		}
		g.metadata = metadata
		g.rules.Store(g.newRuleSet(grant))
		close(g.opened)
	})
}

// DialGuest connects to a port of the guest, from GatewayAddr.
func (g *Gateway) DialGuest(ctx context.Context, port uint16) (*gonet.TCPConn, error) {
	allowed, end := g.handshakes.begin()
	defer end()
	if allowed.Err() != nil {
		return nil, net.ErrClosed
	}
	// A Hold does not cancel a dial that has begun, because that could leave it half open in the guest.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(g.ctx, cancel)()
	return gonet.DialTCPWithBind(ctx, g.stack,
		tcpip.FullAddress{Addr: tcpip.AddrFrom4(GatewayAddr.As4())},
		tcpip.FullAddress{NIC: nicID, Addr: tcpip.AddrFrom4(GuestAddr.As4()), Port: port},
		ipv4.ProtocolNumber)
}

// Close cuts every connection to and from the guest. A repeat does nothing.
func (g *Gateway) Close() {
	g.closeOnce.Do(func() {
		g.cancel()
		g.link.Close()
		g.pumps.Wait()
		g.stack.Destroy()
	})
}

func destinationOf(id stack.TransportEndpointID) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4(id.LocalAddress.As4()), id.LocalPort)
}
