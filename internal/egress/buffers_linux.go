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
	maxLargeFlows   = 64
	sendBufferBytes = 1 << 20
	// smallBufferBytes is two frames, since Linux is slow to acknowledge one alone.
	smallBufferBytes = 2 * MTU
	// busyFlows is more than maxLargeFlows, since the path to a server has more latency, and needs large buffers more.
	busyFlows = 128
	// maxUnreadWrites bounds the writes that wait for a guest. The stack counts
	// only their bytes, but keeps hundreds more for each, however small.
	maxUnreadWrites = 32
)

func (g *Gateway) isBusy() bool { return len(g.flows) > busyFlows }

// guestConn is the guest's side of a connection.
type guestConn struct {
	*gonet.TCPConn
	endpoint *tcp.Endpoint
	large    bool

	mu sync.Mutex
	// latest holds the sizes of the latest writes, and oldest is an index of it.
	latest [maxUnreadWrites]int64
	oldest int
}

// newGuestConn gives the connection large buffers if any are free. Call release once the endpoint has drained.
func (g *Gateway) newGuestConn(queue *waiter.Queue, endpoint tcpip.Endpoint) (_ *guestConn, release func()) {
	conn := &guestConn{TCPConn: gonet.NewTCPConn(queue, endpoint), endpoint: endpoint.(*tcp.Endpoint)}
	endpoint.SocketOptions().SetSendBufferSize(smallBufferBytes, true) // this stops the stack tuning it, which Write does
	select {
	case g.largeFlows <- struct{}{}:
		conn.large = true
		return conn, func() { <-g.largeFlows }
	default:
		endpoint.SocketOptions().SetReceiveBufferSize(smallBufferBytes, true)
		return conn, func() {}
	}
}

// Write sizes the send buffer to fit only the latest writes, so it blocks until the guest has read the earlier ones.
func (c *guestConn) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.latest[c.oldest], c.oldest = int64(len(p)), (c.oldest+1)%maxUnreadWrites
	room, most := int64(0), int64(smallBufferBytes)
	for _, size := range c.latest {
		room += size
	}
	if c.large {
		most = sendBufferBytes
	}
	c.endpoint.LockUser() // otherwise an acknowledgement could restore the old size
	c.endpoint.SocketOptions().SetSendBufferSize(min(room, most), false)
	c.endpoint.UnlockUser()
	return c.TCPConn.Write(p)
}

// join relays between two connections, of which one is or wraps c.
func (c *guestConn) join(a, b relay.Conn) {
	if c.large {
		relay.Join(a, b)
	} else {
		relay.JoinLean(a, b)
	}
}

// limitServerBuffers shrinks the server side's buffers when the gateway is busy, since all of the host's TCP shares that memory.
func (g *Gateway) limitServerBuffers(server net.Conn) {
	switch server := server.(type) {
	case *peekConn:
		g.limitServerBuffers(server.halfCloser)
	case *tls.Conn:
		g.limitServerBuffers(server.NetConn())
	case *net.TCPConn:
		if g.isBusy() {
			_, _ = server.SetReadBuffer(smallBufferBytes), server.SetWriteBuffer(smallBufferBytes) // a read reports a closed connection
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
