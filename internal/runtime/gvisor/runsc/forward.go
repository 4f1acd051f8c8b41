//go:build linux

package runsc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/runtime/gvisor/sentry/abi"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

// ErrRefused is a Dial to a port on which nothing listens.
var ErrRefused = errors.New("connection refused")

// ErrCountsPauses is the answer to Pause and Resume of the gVisor of February 2026, which has only [Control.AddPause].
var ErrCountsPauses = errors.New("this gVisor counts its pauses")

var errForwarderFailed = errors.New("the guest takes no more connections for now")

// Dial connects to a port on the guest's loopback, from 127.0.0.1.
func (s *Sentry) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	return s.request(ctx, abi.Dial, port)
}

// StopForwarding cuts every connection that Dial has made, and fails further ones. It must come before a Checkpoint.
func (s *Sentry) StopForwarding(ctx context.Context) error {
	return s.command(ctx, abi.StopForwarding)
}

// StartForwarding undoes StopForwarding.
func (s *Sentry) StartForwarding(ctx context.Context) error {
	return s.command(ctx, abi.StartForwarding)
}

// TrimMemory makes the sentry free its start-up memory now. Otherwise it would do so just as a frozen guest is thawed.
func (s *Sentry) TrimMemory(ctx context.Context) error { return s.command(ctx, abi.TrimMemory) }

// Prefault maps a paused guest's pages, so that it takes fewer page faults when it resumes.
func (s *Sentry) Prefault(ctx context.Context) error { return s.command(ctx, abi.Prefault) }

// HotBlocks returns the first blocks of memory that the guest wrote to. They may be any numbers.
func (s *Sentry) HotBlocks(ctx context.Context) (blocks []uint64, err error) {
	conn, err := s.request(ctx, abi.ListHot, 0)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	err = json.NewDecoder(io.LimitReader(conn, 32*abi.MaxHotBlocks)).Decode(&blocks)
	return blocks, err
}

// Pause stops every guest process. A repeat is safe.
func (s *Sentry) Pause(ctx context.Context) error { return s.setPaused(ctx, abi.Pause) }

// Resume undoes Pause, once any Checkpoint is over. A repeat is safe.
func (s *Sentry) Resume(ctx context.Context) error { return s.setPaused(ctx, abi.Resume) }

func (s *Sentry) setPaused(ctx context.Context, op byte) error {
	err := s.command(ctx, op)
	if errors.Is(err, errForwarderFailed) {
		return ErrCountsPauses
	}
	return err
}

func (s *Sentry) command(ctx context.Context, op byte) error {
	conn, err := s.request(ctx, op, 0)
	if err != nil {
		return err
	}
	return conn.Close()
}

func (s *Sentry) request(ctx context.Context, op byte, port uint16) (net.Conn, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	ours := os.NewFile(uintptr(fds[0]), "guest")
	err = s.send(ctx, []byte{op, byte(port >> 8), byte(port)}, fds[1])
	unix.Close(fds[1])
	var conn net.Conn
	if err == nil {
		conn, err = net.FileConn(ours)
	}
	ours.Close()
	if err != nil {
		return nil, fmt.Errorf("reaching the guest: %w", err)
	}
	if err := awaitReply(ctx, conn); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// send never blocks in a system call, whatever the sentry does with its copy of our end.
func (s *Sentry) send(ctx context.Context, message []byte, stream int) error {
	raw, err := s.forwardSocket.SyscallConn()
	if err != nil {
		return ErrGone
	}
	for {
		if raw.Control(func(fd uintptr) {
			err = unix.Sendmsg(int(fd), message, unix.UnixRights(stream), nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
		}) != nil {
			return ErrGone
		}
		if err != unix.EAGAIN {
			return err
		}
		if !bounded.Sleep(ctx, time.Millisecond) {
			return context.Cause(ctx)
		}
	}
}

func awaitReply(ctx context.Context, conn net.Conn) error {
	stopWatching := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
	var answer [1]byte
	switch _, err := io.ReadFull(conn, answer[:]); {
	case !stopWatching():
		return context.Cause(ctx)
	case err != nil:
		return fmt.Errorf("reaching the guest: %w", err)
	case answer[0] == abi.Refused:
		return ErrRefused
	case answer[0] != abi.OK:
		return errForwarderFailed
	}
	return nil
}
