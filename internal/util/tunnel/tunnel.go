// Package tunnel carries a TCP connection over a WebSocket, which any proxy in front of a server passes on.
//
// Binary messages are the connection's bytes. A WebSocket has no half-close, so a text message
// says that its sender has no more to send, or why the connection was cut.
package tunnel

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"encoding/json"
	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
)

const (
	chunkBytes, maxNoticeBytes = 32 << 10, 16 << 10
	// flushTimeout is how long Close waits for the peer to take the last write.
	flushTimeout = 5 * time.Second

	noticeEnd, noticeError = "end", "error"
)

// ErrLost is a WebSocket that ended before its peer had sent everything.
var ErrLost = errors.New("the connection to the server was lost")

// notice is a text message.
type notice struct {
	Type string `json:"type"`
	CutError
}

// CutError is the peer's reason for ending the connection early.
type CutError struct {
	Name    string `json:"name,omitempty"`
	Message string `json:"message,omitempty"`
}

func (e *CutError) Error() string { return e.Message }

// Conn is either end of a tunnel. It is safe for concurrent use, and must be closed.
type Conn struct {
	socket *websocket.Conn
	// Pipes lie between the caller and the socket, because a deadline that passed in a call of the socket would close it.
	in, out net.Conn

	// readEnd is what Read returns once in is empty. farewell is what is sent once out is closed, unless it is nil.
	readEnd  atomic.Pointer[error]
	farewell atomic.Pointer[CutError]
	// sent is closed when no more will be sent, and gone when the socket has ended.
	sent, gone chan struct{}

	drained  chan struct{}
	sawEnd   sync.Once
	finished chan struct{}
}

// New takes over a socket.
func New(socket *websocket.Conn) *Conn {
	socket.SetReadLimit(-1) // messages are streamed
	c := &Conn{socket: socket, sent: make(chan struct{}), gone: make(chan struct{}), drained: make(chan struct{}), finished: make(chan struct{})}
	var received, written net.Conn
	c.in, received = net.Pipe()
	c.out, written = net.Pipe()
	go c.send(written)
	go func() {
		c.receive(received)
		written.Close()
		close(c.gone)
		<-c.drained
		close(c.finished)
	}()
	return c
}

func (c *Conn) send(written net.Conn) {
	defer close(c.sent)
	defer written.Close()
	for chunk := make([]byte, chunkBytes); ; {
		n, err := written.Read(chunk)
		if err == io.EOF {
			break
		}
		if err != nil || c.socket.Write(context.Background(), websocket.MessageBinary, chunk[:n]) != nil {
			return
		}
	}
	last := notice{Type: noticeEnd}
	if why := c.farewell.Load(); why != nil {
		last = notice{noticeError, *why}
	}
	_ = wsjson.Write(context.Background(), c.socket, last) // the peer may have gone
}

// receive goes on after the peer's last byte, to learn when the socket ends.
func (c *Conn) receive(received net.Conn) {
	end := func(err error) {
		c.readEnd.CompareAndSwap(nil, &err)
		received.Close()
	}
	defer end(ErrLost)
	for chunk := make([]byte, chunkBytes); ; {
		kind, message, err := c.socket.Reader(context.Background())
		if err != nil {
			return
		}
		if kind == websocket.MessageBinary {
			if _, err := io.CopyBuffer(received, message, chunk); err != nil {
				_, _ = io.Copy(io.Discard, message) // no one reads any more, or the next call fails too
			}
			continue
		}
		var said notice
		text, err := io.ReadAll(io.LimitReader(message, maxNoticeBytes))
		switch {
		case err != nil || json.Unmarshal(text, &said) != nil:
			return
		case said.Type == noticeEnd:
			end(io.EOF)
		case said.Type == noticeError:
			end(&said.CutError)
		}
	}
}

// KeepAlive sends an empty message at each interval, since proxies close a socket that is quiet. A ping would not do:
// the peer drops the socket if it cannot answer one soon, as when its own writes are waiting for our reader.
func (c *Conn) KeepAlive(interval time.Duration) {
	go func() {
		for {
			select {
			case <-c.gone:
				return
			case <-time.After(interval):
				_ = c.socket.Write(context.Background(), websocket.MessageBinary, nil) // receive notices a broken socket
			}
		}
	}()
}

// Read ends with [io.EOF] if the peer had no more to send, and otherwise with a [*CutError] or [ErrLost].
func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.in.Read(p)
	switch err {
	case io.EOF:
		c.markDrained()
		err = *c.readEnd.Load()
	case io.ErrClosedPipe:
		err = net.ErrClosed
	}
	return n, err
}

func (c *Conn) markDrained() { c.sawEnd.Do(func() { close(c.drained) }) }

func (c *Conn) Write(p []byte) (int, error) {
	n, err := c.out.Write(p)
	if err != io.ErrClosedPipe {
		return n, err
	}
	if end := c.readEnd.Load(); end != nil && *end != io.EOF {
		return n, *end
	}
	return n, net.ErrClosed
}

// Gone is closed once the peer has gone. That is not noticed while something that it sent waits to be read.
func (c *Conn) Gone() <-chan struct{} { return c.gone }

// Finished is closed once the peer has gone, and all that it sent has been read.
func (c *Conn) Finished() <-chan struct{} { return c.finished }

// CloseWrite tells the peer that no more will be sent.
func (c *Conn) CloseWrite() error { return c.out.Close() }

// Cut is CloseWrite that makes the peer's Read fail with a reason. After CloseWrite, the peer may not be told.
func (c *Conn) Cut(why CutError) {
	c.farewell.CompareAndSwap(nil, &why)
	c.out.Close()
}

// Close sends what was written, unless the peer takes none of it for some seconds.
func (c *Conn) Close() error {
	c.out.Close()
	c.in.Close()
	c.markDrained()
	select {
	case <-c.sent:
		_ = c.socket.Close(websocket.StatusNormalClosure, "") // the peer may have closed first
	case <-time.After(flushTimeout):
		_ = c.socket.CloseNow()
	}
	return nil
}

func (c *Conn) LocalAddr() net.Addr  { return c.in.LocalAddr() }
func (c *Conn) RemoteAddr() net.Addr { return c.in.RemoteAddr() }

func (c *Conn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// A pipe refuses a deadline once either end is closed, when its calls no longer wait.

func (c *Conn) SetReadDeadline(t time.Time) error {
	_ = c.in.SetReadDeadline(t)
	return nil
}

func (c *Conn) SetWriteDeadline(t time.Time) error {
	_ = c.out.SetWriteDeadline(t)
	return nil
}
