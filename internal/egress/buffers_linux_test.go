package egress

import (
	"bufio"
	"context"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/link/ethernet"
	"gvisor.dev/gvisor/pkg/tcpip/network/arp"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/testkit"
)

// linkedGateway has a bare stack for its guest. Dial connects it to destination.
func linkedGateway(t *testing.T, destination netip.AddrPort, grant rules.Grant, adjust ...func(guest *stack.Stack)) (g *Gateway, dial func() *gonet.TCPConn) {
	guestEnd, gatewayEnd, err := NewLink()
	testkit.Check(t, err)
	defer guestEnd.Close()
	link, err := net.FileConn(guestEnd)
	testkit.Check(t, err)
	g, err = NewGateway(gatewayEnd, Policy{}, func(rules.Refusal) {})
	testkit.Check(t, err)
	g.Open(nil, grant)

	s := stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol, arp.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol},
	})
	nic, gateway := channel.New(queuedFrames, maxFrameBytes, GuestMAC), tcpip.AddrFrom4(GatewayAddr.As4())
	nic.LinkEPCapabilities = g.nic.LinkEPCapabilities
	for _, err := range []tcpip.Error{
		s.SetTransportProtocolOption(tcp.ProtocolNumber, &tcpip.TCPReceiveBufferSizeRangeOption{Min: tcp.MinBufferSize, Default: 4 * MTU, Max: 4 * MTU}),
		s.CreateNIC(nicID, ethernet.New(nic)),
		s.AddProtocolAddress(nicID, tcpip.ProtocolAddress{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: tcpip.AddrFrom4(GuestAddr.As4()).WithPrefix()}, stack.AddressProperties{}),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	s.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, Gateway: gateway, NIC: nicID}})
	for _, apply := range adjust {
		apply(s)
	}
	go receiveFrames(link, nic)
	go sendFrames(t.Context(), link, nic, &g.held)
	t.Cleanup(func() {
		g.Close()
		link.Close()
		s.Close()
	})
	return g, func() *gonet.TCPConn {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		conn, err := gonet.DialContextTCP(ctx, s, tcpip.FullAddress{Addr: tcpip.AddrFrom4(destination.Addr().As4()), Port: destination.Port()}, ipv4.ProtocolNumber)
		testkit.Check(t, err)
		return conn
	}
}

// bufferSizes counts the gateway's connections by the sizes of their send and receive buffers.
func bufferSizes(g *Gateway) map[[2]int64]int {
	sizes := map[[2]int64]int{}
	for _, endpoint := range g.stack.RegisteredEndpoints() {
		options := endpoint.(tcpip.Endpoint).SocketOptions()
		sizes[[2]int64{options.GetSendBufferSize(), options.GetReceiveBufferSize()}]++
	}
	return sizes
}

func TestOnlySomeConnectionsHaveLargeBuffers(t *testing.T) {
	reply := make([]byte, 2*sendBufferBytes)
	g, dial := linkedGateway(t, apiService, rules.Grant{API: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(reply) })})
	stall := func() net.Conn {
		conn := dial()
		_, err := io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n")
		testkit.Check(t, err)
		_, err = io.CopyN(io.Discard, conn, MTU) // the long write has begun
		testkit.Check(t, err)
		return conn
	}
	const extra = 5
	first := stall()
	for range maxLargeFlows + extra - 1 {
		stall()
	}
	want := map[[2]int64]int{{sendBufferBytes, receiveWindowBytes}: maxLargeFlows, {smallBufferBytes, smallBufferBytes}: extra}
	if sizes := bufferSizes(g); !maps.Equal(sizes, want) {
		t.Errorf("the connections by the sizes of their buffers: %v, want %v", sizes, want)
	}

	first.Close()
	testkit.Eventually(t, "its large buffers are free for another", func() bool { return len(g.largeFlows) == maxLargeFlows-1 })
}

func TestFewSmallWritesWaitForTheGuest(t *testing.T) {
	const writes = 3 * maxUnreadWrites
	g, dial := linkedGateway(t, apiService, rules.Grant{API: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for range writes {
			_, _ = io.WriteString(w, ".")
			w.(http.Flusher).Flush()
		}
		<-r.Context().Done()
	})})
	conn := dial()
	_, err := io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n")
	testkit.Check(t, err)
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	testkit.Check(t, err)
	defer reply.Body.Close()
	defer conn.Close()
	_, err = io.CopyN(io.Discard, reply.Body, writes)
	testkit.Check(t, err)
	if sizes := bufferSizes(g); sizes[[2]int64{maxUnreadWrites, receiveWindowBytes}] != 1 {
		t.Errorf("after writes of one byte, the buffers are %v; want room for %d of them", sizes, maxUnreadWrites)
	}
}

func TestOnlySomeRequestsHaveLargeWindows(t *testing.T) {
	for others, want := range map[int]uint32{maxLargeRequests - 1: 2 * receiveWindowBytes, maxLargeRequests: smallBufferBytes} {
		server, err := net.Listen("tcp4", "127.0.0.1:0")
		testkit.Check(t, err)
		defer server.Close()
		alias := netip.AddrPortFrom(aliasIn(exactAliases, "localhost"), server.Addr().(*net.TCPAddr).AddrPort().Port())
		g, dial := linkedGateway(t, alias, rules.Grant{Rules: rules.Rules{Restricted: true, Allow: []string{"localhost", "127.0.0.1"}}})
		for range others {
			g.requests <- struct{}{}
		}
		windows := make(chan uint32, 1)
		go reportWindow(server, windows)

		transport := &http.Transport{Protocols: new(http.Protocols)}
		transport.Protocols.SetUnencryptedHTTP2(true)
		transport.DialContext = func(context.Context, string, string) (net.Conn, error) { return dial(), nil }
		client, err := transport.NewClientConn(t.Context(), "http", "localhost:80")
		testkit.Check(t, err)
		defer client.Close()
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://localhost/", nil)
		testkit.Check(t, err)
		reply, err := client.RoundTrip(request) // it ends when the server hangs up
		testkit.Check(t, err)
		reply.Body.Close()
		server.Close()
		if got := <-windows; got != want {
			t.Errorf("beside %d other requests, the window is %d, want %d", others, got, want)
		}
	}
}

// reportWindow hangs up on the first client of HTTP/2, and sends the window that it gave each stream.
func reportWindow(server net.Listener, windows chan<- uint32) {
	defer close(windows)
	defer server.Close()
	for {
		conn, err := server.Accept()
		if err != nil {
			return
		}
		_, _ = io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface))) // the next read fails too
		frame, _ := http2.NewFramer(nil, conn).ReadFrame()
		conn.Close()
		if settings, ok := frame.(*http2.SettingsFrame); ok {
			window, _ := settings.Value(http2.SettingInitialWindowSize)
			windows <- window
			return
		}
	}
}

func TestAConnectionCountsUntilTheGuestHasReadIt(t *testing.T) {
	const size = sendBufferBytes / 2
	written := make(chan struct{})
	g, dial := linkedGateway(t, apiService, rules.Grant{API: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(make([]byte, size))
		close(written)
	})})
	conn := dial()
	_, err := io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n")
	testkit.Check(t, err)
	<-written
	time.Sleep(100 * time.Millisecond) // for the gateway to close its end; too short a time fails nothing
	if len(g.flows) != 1 {
		t.Error("the unread connection does not count")
	}
	if n, err := io.Copy(io.Discard, conn); n < size || err != nil {
		t.Errorf("read %d bytes, with %v", n, err)
	}
	testkit.Eventually(t, "it no longer counts", func() bool { return len(g.flows) == 0 })
}
