//go:build linux

// Package runsc starts gVisor's process, the sentry, and speaks to its control socket. Each runsc
// command costs about 25 ms, while the call behind it takes a fraction of one.
//
// These are gVisor's internal interfaces: they hold for the version pinned in
// go.mod, which is the one that sandpit-runsc is built from. The calls are
// declared in gVisor's runsc/boot/controller.go.
package runsc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// maxReplyBytes bounds what a sentry, which may have been taken over, can make us read.
const maxReplyBytes = 1 << 20

// errUnknownMethod has the words of gVisor's pkg/urpc.
var errUnknownMethod = errors.New("unknown method")

// Control addresses one sentry. It is safe for concurrent use.
type Control struct {
	// Socket is the path of the control socket. It may be of any length.
	Socket string
}

// Start runs the container of a sentry that has not been started or restored.
func (c Control) Start(ctx context.Context, id string) error {
	return c.call(ctx, "containerManager.StartRoot", id, nil)
}

// AddPause stops every guest process, where [Sentry.Pause] cannot. Each needs its own RemovePause.
func (c Control) AddPause(ctx context.Context) error {
	return c.call(ctx, "containerManager.Pause", nil, nil)
}

// RemovePause undoes one AddPause. One too many kills the sentry.
func (c Control) RemovePause(ctx context.Context) error {
	return c.call(ctx, "containerManager.Resume", nil, nil)
}

type request struct {
	Method string `json:"method"`
	Arg    any    `json:"arg"`
}

type reply struct {
	Success bool   `json:"success"`
	Err     string `json:"err"`
	Result  any    `json:"result"`
}

// call makes one call on a connection of its own. It uses Go's poller rather
// than gVisor's client, which holds a thread and cannot be cancelled.
func (c Control) call(ctx context.Context, method string, arg, result any, files ...*os.File) error {
	if err := c.exchange(ctx, request{method, arg}, result, files); err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return fmt.Errorf("gVisor's %s: %w", method, err)
	}
	return nil
}

func (c Control) exchange(ctx context.Context, req request, result any, files []*os.File) error {
	message, err := json.Marshal(req)
	if err != nil {
		return err
	}
	var conn *net.UnixConn
	err = withShortPath(c.Socket, func(addr *net.UnixAddr) (err error) {
		conn, err = net.DialUnix("unix", nil, addr)
		return err
	})
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	if _, _, err := conn.WriteMsgUnix(message, rightsTo(files), nil); err != nil {
		return err
	}
	answer := reply{Result: result}
	if err := json.NewDecoder(io.LimitReader(conn, maxReplyBytes)).Decode(&answer); err != nil {
		return err
	}
	switch {
	case answer.Success:
		return nil
	case answer.Err == errUnknownMethod.Error():
		return errUnknownMethod
	default:
		return errors.New(answer.Err)
	}
}

// rightsTo is the control message that passes files, if there are any.
func rightsTo(files []*os.File) []byte {
	if len(files) == 0 {
		return nil
	}
	fds := make([]int, len(files))
	for i, file := range files {
		fds[i] = int(file.Fd())
	}
	return unix.UnixRights(fds...)
}

// withShortPath names a socket through its open directory, since a socket's
// address holds only 108 bytes.
func withShortPath(socket string, use func(*net.UnixAddr) error) error {
	dir, err := os.Open(filepath.Dir(socket))
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(&net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(socket))})
}
