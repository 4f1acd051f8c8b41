//go:build linux && patchedgvisor

package sentry

import (
	"cmp"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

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

// sendFiles sends a byte, and the files with it.
func (s stream) sendFiles(fds ...int) (sendErr error) {
	raw, err := s.SyscallConn()
	if err != nil {
		return err
	}
	err = raw.Write(func(fd uintptr) bool {
		sendErr = unix.Sendmsg(int(fd), []byte{0}, unix.UnixRights(fds...), nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
		return sendErr != unix.EAGAIN
	})
	return cmp.Or(err, sendErr)
}

// receiveWithFiles reads into message, and returns its length and any descriptors that came with it.
func receiveWithFiles(socket syscall.RawConn, message []byte, maxFiles int) (n int, fds []int, receiveErr error) {
	control, controlBytes := make([]byte, unix.CmsgSpace(4*maxFiles)), 0
	err := socket.Read(func(fd uintptr) bool {
		n, controlBytes, _, _, receiveErr = unix.Recvmsg(int(fd), message, control, unix.MSG_DONTWAIT|unix.MSG_TRUNC) // the only flags that the filter allows
		return receiveErr != unix.EAGAIN
	})
	if err = cmp.Or(err, receiveErr); err != nil {
		return 0, nil, err
	}
	if attached, _ := unix.ParseSocketControlMessage(control[:controlBytes]); len(attached) == 1 {
		fds, _ = unix.ParseUnixRights(&attached[0])
	}
	return n, fds, nil
}
