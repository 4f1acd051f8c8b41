// Package initclient is the host's side of package guest's protocol. Each
// runtime brings its own way to reach the init.
package initclient

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
)

const (
	maxReplyBytes = 512 << 10 // room for every port
	// flushTimeout bounds the wait for a guest's last lines, which a hostile one could drag out.
	flushTimeout = 2 * time.Second
)

// Conn is a connection to the init.
type Conn interface {
	net.Conn
	CloseWrite() error
}

// Client provides the methods of [runtime.Guest] that the init serves.
type Client struct {
	// Connect opens a new connection to the init. Its context bounds only that.
	Connect func(context.Context) (Conn, error)
}

// Start has the init write files and start the app. It fails with a
// [*runtime.StartError] if the fault is the image's.
func (c Client) Start(ctx context.Context, app guest.App, files map[string]string) error {
	reply, err := c.call(ctx, guest.Request{Op: guest.OpStart, App: &app, Files: files})
	if reply.Error != "" {
		return &runtime.StartError{Reason: reply.Error}
	}
	return err
}

func (c Client) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	conn, _, err := c.open(ctx, guest.Request{Op: guest.OpDial, Port: port})
	return conn, err
}

// AcceptMetadata waits for the app's next connection to [guest.MetadataPort].
func (c Client) AcceptMetadata(ctx context.Context) (net.Conn, error) {
	conn, _, err := c.open(ctx, guest.Request{Op: guest.OpMetadata})
	if err != nil {
		return nil, err
	}
	if _, err := conn.Write([]byte{'\n'}); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func (c Client) Activity(ctx context.Context) (guest.Activity, error) {
	reply, err := c.call(ctx, guest.Request{Op: guest.OpActivity})
	return reply.Activity, err
}

func (c Client) Shell(ctx context.Context, shell guest.Shell) (runtime.Terminal, error) {
	op := guest.OpShell
	if shell.User != "" || len(shell.Env) > 0 {
		op = guest.OpShellAs
	}
	conn, reply, err := c.open(ctx, guest.Request{Op: op, Shell: shell})
	if reply.Lacks(op) && shell.User != "" {
		return nil, guest.OldInit("open a shell as another user")
	} else if reply.Lacks(op) {
		return nil, guest.OldInit("give a shell its launch's variables")
	}
	if reply.Error != "" {
		return nil, &guest.Failure{Message: reply.Error}
	}
	if err != nil {
		return nil, err
	}
	return &terminal{Conn: conn}, nil
}

// Flush has the init write out all that the app has printed. It does not wait long.
func (c Client) Flush(ctx context.Context) error { return c.callBriefly(ctx, guest.OpFlush) }

// HangUp has the init cut every connection for the app, commands and files. It does not wait long.
func (c Client) HangUp(ctx context.Context) error { return c.callBriefly(ctx, guest.OpHangUp) }

func (c Client) callBriefly(ctx context.Context, op guest.Operation) error {
	ctx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	_, err := c.call(ctx, guest.Request{Op: op})
	return err
}

// call makes a request that ends with its reply.
func (c Client) call(ctx context.Context, request guest.Request) (guest.Reply, error) {
	conn, reply, err := c.open(ctx, request)
	if err == nil {
		conn.Close()
	}
	return reply, err
}

func (c Client) open(ctx context.Context, request guest.Request) (Conn, guest.Reply, error) {
	var reply guest.Reply
	raw, err := c.Connect(ctx)
	if err != nil {
		return nil, reply, fmt.Errorf("reaching the guest: %w", err)
	}
	conn := &bufferedConn{raw, bufio.NewReaderSize(raw, 256)}
	stopWatching := context.AfterFunc(ctx, func() { _ = raw.SetDeadline(time.Unix(1, 0)) })
	if err = guest.WriteMessage(conn, request); err == nil {
		err = guest.ReadMessage(conn.reader, maxReplyBytes, &reply)
	}
	switch {
	case !stopWatching():
		err = context.Cause(ctx)
	case err != nil:
		err = fmt.Errorf("talking to the guest: %w", err)
	case reply.Refused:
		err = runtime.ErrRefused
	case reply.Error != "":
		err = errors.New(reply.Error)
	default:
		return conn, reply, nil
	}
	conn.Close()
	return nil, reply, err
}

// bufferedConn keeps what arrived together with the reply.
type bufferedConn struct {
	Conn
	reader *bufio.Reader
}

func (c *bufferedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

type terminal struct {
	Conn
	sending sync.Mutex
}

func (t *terminal) Write(p []byte) (int, error) {
	return len(p), t.send(guest.TerminalInput{Keys: p})
}

func (t *terminal) Resize(columns, rows uint16) error {
	return t.send(guest.TerminalInput{Size: &guest.TerminalSize{Columns: columns, Rows: rows}})
}

func (t *terminal) send(input guest.TerminalInput) error {
	t.sending.Lock()
	defer t.sending.Unlock()
	return guest.WriteMessage(t.Conn, input)
}

// Hostname is the same in every MicroVM on AWS.
const Hostname = "localhost"

var streams = map[guest.Kind]runtime.Stream{
	guest.Stdout:      runtime.Stdout,
	guest.Stderr:      runtime.Stderr,
	guest.Notice:      runtime.Sandpit,
	guest.OutOfMemory: runtime.Sandpit,
}

// Line converts any record but the exit code.
func Line(record guest.Record) runtime.Line {
	return runtime.Line{Stream: streams[record.Kind], Text: string(record.Text)}
}
