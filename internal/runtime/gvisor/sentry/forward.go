//go:build linux && patchedgvisor

package sentry

import (
	"encoding/binary"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/socket/netstack"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"

	"github.com/sandpit/sandpit/internal/runtime/gvisor/sentry/abi"
	"github.com/sandpit/sandpit/internal/util/relay"
)

const (
	maxConnections = 4096
	// connectTimeout ends the wait for a listener whose queue is full.
	connectTimeout = 10 * time.Second
	// lingerTime is how long the last replies of an app that has exited may take to reach the host.
	lingerTime = 2 * time.Second
)

// portForwarder joins the host's connections to the guest's loopback from within the sentry. Through
// the link and the init, each request would cost the guest several system calls.
type portForwarder struct {
	socket syscall.RawConn
	// relays counts the connections that still touch the guest's network.
	relays sync.WaitGroup

	mu          sync.Mutex
	stopped     bool
	connections map[*connection]struct{}
}

// connection is one connection. Closing cut ends it.
type connection struct {
	host stream
	cut  chan struct{}
}

func newPortForwarder() (*portForwarder, error) {
	if err := unix.SetNonblock(abi.ForwardSentryFD, true); err != nil {
		return nil, err
	}
	socket, err := os.NewFile(abi.ForwardSentryFD, "forwarding socket").SyscallConn()
	return &portForwarder{socket: socket, connections: map[*connection]struct{}{}}, err
}

func (f *portForwarder) serve(k *kernel.Kernel, killer *oomKiller, pages *pageStore, trimMemory func()) {
	network := k.RootNetworkNamespace().Stack().(*netstack.Stack).Stack
	paused := false // gVisor counts pauses, and panics at one Unpause too many
	for {
		op, port, host, ok := f.receive()
		if !ok {
			continue
		}
		answer := byte(abi.OK)
		switch op {
		case abi.Dial:
			f.dial(network, host, port) // it answers once the connection is made
			continue
		case abi.SavePages:
			pages.expectSave(host)
			continue
		case abi.ListHot:
			go pages.hot.send(k.MemoryFile(), host) // comparing must not hold up a dial
			continue
		case abi.StopForwarding:
			f.setStopped(true)
			killer.setPaused(true)
			f.relays.Wait()
			endTimeWaits(network)
		case abi.StartForwarding:
			killer.setPaused(false)
			f.setStopped(false)
		case abi.TrimMemory:
			trimMemory()
		case abi.Prefault:
			prefault(k)
		case abi.Pause:
			if !paused {
				k.Pause()
			}
			paused = true
		case abi.Resume:
			if paused {
				k.Unpause()
			}
			paused = false
		default:
			answer = abi.Failed
		}
		host.end(answer)
	}
}

// endTimeWaits keeps closed connections out of a snapshot. Each would add 1.5 KB, and its minute would start again at each restore.
func endTimeWaits(network *stack.Stack) {
	for _, registered := range network.RegisteredEndpoints() {
		if endpoint, ok := registered.(*tcp.Endpoint); ok {
			endpoint.EndTimeWait()
		}
	}
}

// receive reports false for a message whose stream was lost, because descriptors ran out.
func (f *portForwarder) receive() (op byte, port uint16, host stream, ok bool) {
	var message [abi.MessageBytes]byte
	_, fds, _ := receiveWithFiles(f.socket, message[:], 1) // it is never closed
	if len(fds) != 1 {
		return 0, 0, host, false
	}
	return message[0], binary.BigEndian.Uint16(message[1:]), stream{os.NewFile(uintptr(fds[0]), "host")}, true
}

func (f *portForwarder) setStopped(stopped bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stopped = stopped
	if stopped {
		for c := range f.connections {
			close(c.cut)
		}
		clear(f.connections)
	}
}

func (f *portForwarder) dial(network *stack.Stack, host stream, port uint16) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stopped || len(f.connections) >= maxConnections {
		host.end(abi.Failed)
		return
	}
	c := &connection{host, make(chan struct{})}
	f.connections[c] = struct{}{}
	f.relays.Go(func() {
		c.forward(network, port)
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.connections, c)
	})
}

// drain waits, but not long, for the connections to end.
func (f *portForwarder) drain() {
	for deadline := time.Now().Add(lingerTime); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		f.mu.Lock()
		open := len(f.connections)
		f.mu.Unlock()
		if open == 0 {
			return
		}
	}
}

// forward returns when nothing of ours waits on the guest's end, which gVisor could not save.
func (c *connection) forward(network *stack.Stack, port uint16) {
	queue := &waiter.Queue{}
	endpoint, err := network.NewEndpoint(tcp.ProtocolNumber, ipv4.ProtocolNumber, queue)
	if err != nil {
		c.host.end(abi.Failed)
		return
	}
	if answer := c.connect(endpoint, queue, port); answer != abi.OK {
		endpoint.Abort()
		c.host.end(answer)
		return
	}
	_, _ = c.host.Write([]byte{abi.OK}) // the relay finds out if the host has gone
	app := gonet.NewTCPConn(queue, endpoint)
	relay.JoinUntil(c.host, app, c.cut, func() {
		endpoint.Abort() // a close would leave what is unsent to be tried again during the snapshot
		_ = app.SetDeadline(time.Unix(1, 0))
	})
}

func (c *connection) connect(endpoint tcpip.Endpoint, queue *waiter.Queue, port uint16) (answer byte) {
	entry, connected := waiter.NewChannelEntry(waiter.WritableEvents)
	queue.EventRegister(&entry)
	defer queue.EventUnregister(&entry)
	err := endpoint.Connect(tcpip.FullAddress{Addr: tcpip.AddrFrom4([4]byte{127, 0, 0, 1}), Port: port})
	if _, started := err.(*tcpip.ErrConnectStarted); started {
		select {
		case <-connected:
			err = endpoint.LastError()
		case <-c.cut:
		case <-time.After(connectTimeout):
		}
	}
	switch err.(type) {
	case nil:
		return abi.OK
	case *tcpip.ErrConnectionRefused:
		return abi.Refused
	default:
		return abi.Failed
	}
}
