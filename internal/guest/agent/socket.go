//go:build linux

package agent

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/util/relay"
)

const (
	socketFlags    = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC
	backlog        = 1024
	connectTimeout = 10 * time.Second
)

var anyAddress, loopback = [4]byte{}, [4]byte{127, 0, 0, 1}

// socket is a TCP socket in Go's poller.
type socket struct {
	*os.File
	sent atomic.Int64
}

func newSocket(fd int) *socket {
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1) // without it, only slower
	return &socket{File: os.NewFile(uintptr(fd), "socket")}
}

func (s *socket) Write(p []byte) (int, error) {
	s.sent.Add(int64(len(p)))
	return s.File.Write(p)
}

// abort closes the socket so that no unsent data stays in the guest. One that may have data
// waiting is reset. The others are not, since apps log a reset as an error.
func (s *socket) abort() {
	const minReceiveBuffer = 4 << 10 // the smallest receive buffer
	if s.sent.Load() > minReceiveBuffer {
		control(s.File, func(fd int) { _ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}) })
	}
	s.Close()
}

func (s *socket) CloseWrite() error {
	err := os.ErrClosed
	control(s.File, func(fd int) { err = unix.Shutdown(fd, unix.SHUT_WR) })
	return err
}

func listen(address [4]byte, port int) (*socket, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|socketFlags, 0)
	if err == nil {
		err = errors.Join(unix.Bind(fd, &unix.SockaddrInet4{Addr: address, Port: port}), unix.Listen(fd, backlog))
	}
	if err != nil {
		return nil, fmt.Errorf("listening on port %d: %w", port, err)
	}
	return newSocket(fd), nil
}

// serve gives each connection from one address to handle, on a goroutine of its
// own. The app cannot connect from the host's address, so it cannot make
// requests of the init, which runs as root.
func (s *socket) serve(only [4]byte, handle func(relay.Conn)) error {
	raw, err := s.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Read(func(listener uintptr) bool {
		for {
			fd, peer, err := unix.Accept4(int(listener), socketFlags)
			if err == unix.EAGAIN {
				return false
			}
			if err != nil { // out of descriptors, or the peer left: both are temporary
				time.Sleep(time.Millisecond)
				continue
			}
			if from, ok := peer.(*unix.SockaddrInet4); ok && from.Addr == only {
				go handle(newSocket(fd))
			} else {
				unix.Close(fd)
			}
		}
	})
}

func dialLoopback(port uint16) (*socket, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|socketFlags, 0)
	if err != nil {
		return nil, err
	}
	s := newSocket(fd)
	if err := s.connect(&unix.SockaddrInet4{Addr: loopback, Port: int(port)}); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *socket) connect(to unix.Sockaddr) error {
	raw, err := s.SyscallConn()
	if err != nil {
		return err
	}
	if err := s.SetWriteDeadline(time.Now().Add(connectTimeout)); err != nil {
		return err
	}
	// Connecting again reports the result of the first attempt.
	var outcome error
	err = raw.Write(func(fd uintptr) bool {
		outcome = unix.Connect(int(fd), to)
		return outcome != unix.EINPROGRESS && outcome != unix.EALREADY && outcome != unix.EINTR
	})
	if err != nil {
		return err
	}
	if outcome != nil && outcome != unix.EISCONN {
		return outcome
	}
	return s.SetWriteDeadline(time.Time{})
}
