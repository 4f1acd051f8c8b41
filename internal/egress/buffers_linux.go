package egress

import (
	"crypto/tls"
	"net"
	"sync"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"

	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/relay"
)

// What a connection has buffered is this process's memory, which no limit of
// the guest's covers. So only a few of a guest's connections get large buffers.
// With maxFlows and maxRequests, these give the bound that docs/reference/limits.md states.
const (
	roomyFlows      = 64
	sendBufferBytes = 1 << 20
	// leanBufferBytes is two frames, since Linux is slow to acknowledge one alone.
	leanBufferBytes = 2 * MTU
	// crowdedFlows is more than roomyFlows, since the way to a server is long and needs its buffers more.
	crowdedFlows = 128
	// unreadWrites bounds the writes that wait for a guest. The stack counts
	// only their bytes, but keeps hundreds more for each, however small.
	unreadWrites = 32
)

func (g *Gateway) crowded() bool { return len(g.flows) > crowdedFlows }

// guestConn is the guest's side of a connection.
type guestConn struct {
	*gonet.TCPConn
	endpoint *tcp.Endpoint
	roomy    bool

	mu sync.Mutex
	// latest holds the sizes of the latest writes, and oldest is an index of it.
	latest [unreadWrites]int64
	oldest int
}

// rationNear must be followed by release, once the endpoint has drained.
func (g *Gateway) rationNear(queue *waiter.Queue, endpoint tcpip.Endpoint) (_ *guestConn, release func()) {
	conn := &guestConn{TCPConn: gonet.NewTCPConn(queue, endpoint), endpoint: endpoint.(*tcp.Endpoint)}
	endpoint.SocketOptions().SetSendBufferSize(leanBufferBytes, true) // this stops the stack tuning it, which Write does
	select {
	case g.roomy <- struct{}{}:
		conn.roomy = true
		return conn, func() { <-g.roomy }
	default:
		endpoint.SocketOptions().SetReceiveBufferSize(leanBufferBytes, true)
		return conn, func() {}
	}
}

// Write leaves the stack room for no more than the latest writes, and so waits for any before those.
func (c *guestConn) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.latest[c.oldest], c.oldest = int64(len(p)), (c.oldest+1)%unreadWrites
	room, most := int64(0), int64(leanBufferBytes)
	for _, size := range c.latest {
		room += size
	}
	if c.roomy {
		most = sendBufferBytes
	}
	c.endpoint.LockUser() // or an acknowledgement could put the old size back
	c.endpoint.SocketOptions().SetSendBufferSize(min(room, most), false)
	c.endpoint.UnlockUser()
	return c.TCPConn.Write(p)
}

// join relays between two connections, of which one is or wraps c.
func (c *guestConn) join(a, b relay.Conn) {
	if c.roomy {
		relay.Join(a, b)
	} else {
		relay.JoinLean(a, b)
	}
}

// rationFar is for the server's side, whose buffers come out of what the kernel has for all TCP.
func (g *Gateway) rationFar(server net.Conn) {
	switch server := server.(type) {
	case *peeked:
		g.rationFar(server.halfCloser)
	case *tls.Conn:
		g.rationFar(server.NetConn())
	case *net.TCPConn:
		if g.crowded() {
			_, _ = server.SetReadBuffer(leanBufferBytes), server.SetWriteBuffer(leanBufferBytes) // a read reports a closed connection
		}
	}
}

// awaitDrained returns once a closed endpoint holds nothing for the guest.
// Until then it must count as a flow, or a guest that never reads could pile them up.
func (g *Gateway) awaitDrained(endpoint tcpip.Endpoint) {
	for pause := time.Millisecond; ; pause = min(2*pause, time.Second) { // the stack has no event for this
		switch tcp.EndpointState(endpoint.State()) {
		case tcp.StateFinWait2, tcp.StateTimeWait, tcp.StateClose, tcp.StateError:
			return
		}
		if !bounded.Sleep(g.ctx, pause) {
			return
		}
	}
}
