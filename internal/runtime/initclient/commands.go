package initclient

import (
	"bufio"
	"context"
	"fmt"
	"io"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
)

// MaxCommandReplyBytes is room for a list of every command.
const MaxCommandReplyBytes = 4 << 20

func (c Client) Commands(ctx context.Context) (runtime.Commands, error) {
	conn, err := c.openSession(ctx, guest.Request{Op: guest.OpCommands})
	if err != nil {
		return nil, err
	}
	return &commands{conn, bufio.NewReader(conn)}, nil
}

// openSession returns a [*guest.Failure] if the init refuses, and [runtime.ErrCut] if the connection fails.
func (c Client) openSession(ctx context.Context, request guest.Request) (io.ReadWriteCloser, error) {
	conn, reply, err := c.open(ctx, request)
	if reply.Error != "" {
		return nil, &guest.Failure{Message: fmt.Sprintf("the MicroVM's init refused (%.200s); if an earlier sandpit built its image, build that again", reply.Error)}
	} else if err != nil {
		return nil, fmt.Errorf("%w: %w", runtime.ErrCut, err)
	}
	return sessionConn{conn}, nil
}

// sessionConn wraps every error in [runtime.ErrCut]. That includes io.EOF, since the protocol never ends a stream by closing.
type sessionConn struct{ conn Conn }

func (c sessionConn) Read(p []byte) (int, error)  { return asCut(c.conn.Read(p)) }
func (c sessionConn) Write(p []byte) (int, error) { return asCut(c.conn.Write(p)) }
func (c sessionConn) Close() error                { return c.conn.Close() }

func asCut(n int, err error) (int, error) {
	if err != nil {
		err = fmt.Errorf("%w: %v", runtime.ErrCut, err)
	}
	return n, err
}

type commands struct {
	io.ReadWriteCloser
	replies *bufio.Reader
}

func (c *commands) Do(ctx context.Context, request guest.CommandRequest) (reply guest.CommandReply, err error) {
	defer context.AfterFunc(ctx, func() { c.Close() })()
	if err = guest.WriteMessage(c, request); err == nil {
		err = guest.ReadMessage(c.replies, MaxCommandReplyBytes, &reply)
	}
	if err == nil && reply.Failure != nil {
		err = reply.Failure
	}
	return reply, err
}
