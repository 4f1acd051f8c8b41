package stream

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/coder/websocket"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	// A side that hears nothing for maxSilence takes the other for lost. TCP would need many minutes.
	heartbeatInterval, maxSilence = 5 * time.Second, 30 * time.Second
	// maxRequestBytes is the most that an init takes. maxReplyBytes is some times the most that is taken from one.
	maxRequestBytes, maxReplyBytes = 32 << 20, 16 << 20
)

// errLost is a link that broke. To a caller, that is the guest's connection breaking.
var errLost = fmt.Errorf("%w, between the gateway and the worker", runtime.ErrCut)

// link is either end of a call's WebSocket. Any goroutine may send, and one at a time may read.
type link struct {
	socket *websocket.Conn
	// ctx ends with the link. close does not wait, and may be repeated.
	ctx   context.Context
	close context.CancelFunc

	maxNoteBytes int
	silence      *time.Timer
	lines        *bufio.Reader
	// message is the rest of the one that is being read, if any.
	message io.Reader
	isNote  bool
}

func newLink(ctx context.Context, socket *websocket.Conn, maxNoteBytes int) *link {
	socket.SetReadLimit(-1) // data is streamed, and notes have their own limit
	l := &link{socket: socket, maxNoteBytes: maxNoteBytes, lines: bufio.NewReader(nil)}
	l.ctx, l.close = context.WithCancel(ctx)
	l.silence = time.AfterFunc(maxSilence, l.close)
	l.silence.Stop()
	context.AfterFunc(l.ctx, func() { _ = socket.CloseNow() }) // it may have broken already
	go func() {
		for bounded.Sleep(l.ctx, heartbeatInterval) {
			_, _ = l.Write(nil) // a failure closes the link, which is how a side that is not reading finds out
		}
	}()
	return l
}

// until closes the link if ctx ends before stop is called.
func (l *link) until(ctx context.Context) (stop func() bool) { return context.AfterFunc(ctx, l.close) }

// check closes the link on any error.
func (l *link) check(err error) error {
	if err == nil {
		return nil
	}
	l.close()
	return fmt.Errorf("%w: %v", errLost, err)
}

func (l *link) write(kind websocket.MessageType, message []byte) error {
	if err := l.ctx.Err(); err != nil { // a call that ended for that reason must not pass it on as its outcome
		return l.check(err)
	}
	return l.check(l.socket.Write(context.Background(), kind, message))
}

func (l *link) send(n note) error {
	line, err := json.Marshal(n)
	if err != nil {
		return l.check(err)
	}
	return l.write(websocket.MessageText, append(line, '\n'))
}

// Write sends data.
func (l *link) Write(p []byte) (int, error) {
	if err := l.write(websocket.MessageBinary, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Read returns data, and [io.EOF] while a note comes next.
func (l *link) Read(p []byte) (int, error) {
	for {
		if err := l.ctx.Err(); err != nil {
			return 0, l.check(err)
		}
		if l.message == nil {
			l.silence.Reset(maxSilence)
			kind, message, err := l.socket.Reader(context.Background())
			l.silence.Stop()
			if err != nil {
				return 0, l.check(err)
			}
			l.message, l.isNote = timedReader{message, l.silence}, kind == websocket.MessageText
		}
		if l.isNote {
			return 0, io.EOF
		}
		n, err := l.message.Read(p)
		if err == io.EOF {
			l.message, err = nil, nil
		}
		if n > 0 || err != nil || len(p) == 0 {
			return n, l.check(err)
		}
	}
}

// receive returns the next note, and drops any data before it.
func (l *link) receive() (n note, err error) {
	if _, err := io.Copy(io.Discard, l); err != nil {
		return n, err
	}
	l.lines.Reset(l.message)
	l.message = nil
	if err := guest.ReadMessage(l.lines, l.maxNoteBytes, &n); err != nil {
		return note{}, l.check(err)
	}
	_, err = l.lines.WriteTo(io.Discard) // the socket must see each message's end
	return n, l.check(err)
}

// timedReader runs a timer while it waits.
type timedReader struct {
	io.Reader
	silence *time.Timer
}

func (r timedReader) Read(p []byte) (int, error) {
	r.silence.Reset(maxSilence)
	defer r.silence.Stop()
	return r.Reader.Read(p)
}

// inbox has all that a link receives.
type inbox struct {
	// data ends as the peer's Done says. Once it is closed, the rest is dropped.
	data     *io.PipeReader
	requests <-chan guest.CommandRequest
}

// listen takes over the reading, so that the link ends as soon as the peer hangs up.
func (l *link) listen() inbox {
	data, received := io.Pipe()
	requests := make(chan guest.CommandRequest)
	context.AfterFunc(l.ctx, func() { received.CloseWithError(errLost) })
	go func() {
		defer l.close()
		for buffer := make([]byte, 64<<10); ; {
			_, _ = io.CopyBuffer(received, l, buffer) // receive drops what is unwanted, or fails too
			switch n, err := l.receive(); {
			case err != nil, n.Closed:
				return
			case n.Done:
				received.CloseWithError(n.Error.Err())
			case n.Request != nil:
				select {
				case requests <- *n.Request:
				case <-l.ctx.Done():
				}
			}
		}
	}()
	return inbox{data, requests}
}
