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

// door joins the host's connections to the guest's loopback from within the
// kernel. Through the link and the init, each request would cost the guest several system calls.
type door struct {
	socket syscall.RawConn
	// relays counts the connections that still touch the guest's network.
	relays sync.WaitGroup

	mu    sync.Mutex
	shut  bool
	calls map[*call]struct{}
}

// call is one connection. Closing cut ends it.
type call struct {
	host stream
	cut  chan struct{}
}

func openDoor() (*door, error) {
	if err := unix.SetNonblock(abi.DoorFD, true); err != nil {
		return nil, err
	}
	socket, err := os.NewFile(abi.DoorFD, "door").SyscallConn()
	return &door{socket: socket, calls: map[*call]struct{}{}}, err
}

func (d *door) serve(k *kernel.Kernel, killer *oomKiller, settle func()) {
	network := k.RootNetworkNamespace().Stack().(*netstack.Stack).Stack
	paused := false // gVisor counts pauses, and panics at one Unpause too many
	for {
		op, port, host, ok := d.receive()
		if !ok {
			continue
		}
		answer := byte(abi.OK)
		switch op {
		case abi.Dial:
			d.begin(network, host, port) // it answers once the connection is made
			continue
		case abi.Shut:
			d.setShut(true)
			killer.setPaused(true)
			d.relays.Wait()
		case abi.Open:
			killer.setPaused(false)
			d.setShut(false)
		case abi.Settle:
			settle()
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

// receive reports false for a message whose stream was lost, for want of descriptors.
func (d *door) receive() (op byte, port uint16, host stream, ok bool) {
	var message [abi.MessageBytes]byte
	control := make([]byte, unix.CmsgSpace(4))
	_ = d.socket.Read(func(fd uintptr) bool { // it is never closed
		_, n, _, _, err := unix.Recvmsg(int(fd), message[:], control, unix.MSG_DONTWAIT|unix.MSG_TRUNC) // the only flags that the filter allows
		if err == nil {
			control = control[:n]
		}
		return err == nil
	})
	attached, _ := unix.ParseSocketControlMessage(control)
	if len(attached) != 1 {
		return 0, 0, host, false
	}
	fds, _ := unix.ParseUnixRights(&attached[0])
	if len(fds) != 1 {
		return 0, 0, host, false
	}
	return message[0], binary.BigEndian.Uint16(message[1:]), stream{os.NewFile(uintptr(fds[0]), "host")}, true
}

func (d *door) setShut(shut bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.shut = shut
	if shut {
		for c := range d.calls {
			close(c.cut)
		}
		clear(d.calls)
	}
}

func (d *door) begin(network *stack.Stack, host stream, port uint16) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.shut || len(d.calls) >= maxConnections {
		host.end(abi.Failed)
		return
	}
	c := &call{host, make(chan struct{})}
	d.calls[c] = struct{}{}
	d.relays.Go(func() {
		c.carry(network, port)
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.calls, c)
	})
}

// drain waits, but not long, for the connections to end.
func (d *door) drain() {
	for deadline := time.Now().Add(lingerTime); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		d.mu.Lock()
		open := len(d.calls)
		d.mu.Unlock()
		if open == 0 {
			return
		}
	}
}

// carry returns when nothing of ours waits on the guest's end, which gVisor could not save.
func (c *call) carry(network *stack.Stack, port uint16) {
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

func (c *call) connect(endpoint tcpip.Endpoint, queue *waiter.Queue, port uint16) (answer byte) {
	entry, settled := waiter.NewChannelEntry(waiter.WritableEvents)
	queue.EventRegister(&entry)
	defer queue.EventUnregister(&entry)
	err := endpoint.Connect(tcpip.FullAddress{Addr: tcpip.AddrFrom4([4]byte{127, 0, 0, 1}), Port: port})
	if _, started := err.(*tcpip.ErrConnectStarted); started {
		select {
		case <-settled:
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

// stream is the host's end of a connection. Package net would make system calls that the filter forbids.
type stream struct{ *os.File }

func (s stream) CloseWrite() (err error) {
	raw, err := s.SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) { err = unix.Shutdown(int(fd), unix.SHUT_WR) })
	}
	return err
}

func (s stream) end(answer byte) {
	_, _ = s.Write([]byte{answer}) // the host may have given up
	s.Close()
}
