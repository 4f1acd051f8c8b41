package egress

import (
	"context"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

const (
	maxFrameBytes = header.EthernetMinimumSize + MTU
	// linkBufferBytes is requested; the host's kernel grants at most net.core.wmem_max.
	linkBufferBytes = 4 << 20
	// queuedFrames may wait for a guest that is slow to read. More are dropped.
	queuedFrames = 512
)

// NewLink returns the two ends of a socket pair that carries one Ethernet frame in each
// message. Its frames have no checksums, since they only cross memory.
func NewLink() (guestEnd, gatewayEnd *os.File, err error) { return newLink(unix.SOCK_SEQPACKET) }

// NewMachineLink is NewLink for a virtual machine, whose monitor takes only datagrams and whose kernel checks checksums.
func NewMachineLink() (guestEnd, gatewayEnd *os.File, err error) { return newLink(unix.SOCK_DGRAM) }

func isMachineLink(link net.Conn) bool { return link.LocalAddr().Network() == "unixgram" }

func newLink(kind int) (guestEnd, gatewayEnd *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("making the guest's link: %w", err)
	}
	for _, fd := range fds {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, linkBufferBytes) // the default is only slower
	}
	return os.NewFile(uintptr(fds[0]), "guest link"), os.NewFile(uintptr(fds[1]), "gateway link"), nil
}

// receiveFrames feeds the guest's frames to the stack until the link closes.
func receiveFrames(link net.Conn, nic *channel.Endpoint) {
	frame := make([]byte, maxFrameBytes)
	for {
		n, err := link.Read(frame)
		if err != nil {
			return
		}
		// The stack rounds each piece up to a power of two, which would double a full frame.
		payload := buffer.MakeWithData(frame[:min(n, MTU)])
		if n > MTU {
			_ = payload.Append(buffer.NewViewWithData(frame[MTU:n])) // it never fails
		}
		packet := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: payload})
		nic.InjectInbound(0, packet) // the Ethernet layer finds the protocol
		packet.DecRef()
	}
}

// sendFrames passes the stack's frames to the guest. Unlike gVisor's own
// endpoint it waits for room in the link, where a drop would stall TCP.
func sendFrames(ctx context.Context, link net.Conn, nic *channel.Endpoint, held *atomic.Bool) {
	for packet := nic.ReadContext(ctx); packet != nil; packet = nic.ReadContext(ctx) {
		frame := packet.ToView()
		var err error
		if !held.Load() {
			_, err = link.Write(frame.AsSlice())
		}
		frame.Release()
		packet.DecRef()
		if err != nil {
			return
		}
	}
}

// isDrained reports whether each side has taken every frame that was sent to it.
func isDrained(link net.Conn) bool {
	var outgoing, incoming int
	if raw, err := link.(syscall.Conn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // a closed link holds nothing
			outgoing, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ)
			incoming, _ = unix.IoctlGetInt(int(fd), unix.SIOCINQ)
		})
	}
	return outgoing == 0 && incoming == 0
}
