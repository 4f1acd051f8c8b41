// Package console writes a server's standard error without letting a slow reader block the server.
package console

import (
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/termtext"
)

// ReadyLine is what scripts wait for. It must not change.
const ReadyLine = "MicroVMs API ready — Ctrl-C to stop"

const (
	// maxQueuedBytes bounds the queue. Guests' output may fill only half, which leaves room for the server's own messages.
	maxQueuedBytes, maxOutputBytes = 8 << 20, 4 << 20
	// pacedBytes is how far output may be ahead of a reader that is reading.
	pacedBytes = 64 << 10
	// messageBytes is charged for each message besides its text.
	messageBytes = 16
	// stallTimeout is how long a reader that has stopped reading can hold up output or Close, once.
	stallTimeout = time.Second
	// flushTimeout is about how long a slow reader can hold up Close.
	flushTimeout = 5 * time.Second
)

// Console writes whole messages, without the control characters that a guest or a file name may have put in them. A slow
// reader slows only guests' output. If the reader stops, as a script may after the ready line, messages are dropped. It is
// safe for concurrent use.
type Console struct {
	// wake signals the writing goroutine that the queue may have messages.
	wake chan struct{}

	mu    sync.Mutex
	queue []string
	bytes int
	// written is closed when the reader next takes a message. It is nil while nobody waits.
	written chan struct{}
	// dropped counts the messages that were lost after the last in the queue.
	dropped int
	// stalled is set from when the reader stops until it next takes a message.
	stalled, closed bool
}

// New returns a console that must be closed.
func New(out io.Writer) *Console {
	c := &Console{wake: make(chan struct{}, 1)}
	go func() {
		for range c.wake {
			for message, ok := c.take(); ok; message, ok = c.take() {
				_, _ = io.WriteString(out, message) // there is nowhere else to complain
				c.release(message)
			}
		}
	}()
	return c
}

// Printf writes one message, and a newline. It never waits.
func (c *Console) Printf(format string, args ...any) {
	c.send(fmt.Sprintf(format, args...)+"\n", maxQueuedBytes)
}

// Write takes one message. It never waits, and never fails.
func (c *Console) Write(message []byte) (int, error) {
	c.send(string(message), maxQueuedBytes)
	return len(message), nil
}

// Outputf is Printf for a line of a guest or a build. It slows its caller to the pace of a reader that is reading.
func (c *Console) Outputf(format string, args ...any) {
	c.drain(pacedBytes, stallTimeout)
	c.send(fmt.Sprintf(format, args...)+"\n", maxOutputBytes)
}

// Stopped writes a server's last line.
func (c *Console) Stopped(terminated int) {
	switch terminated {
	case 0:
		c.Printf("Stopped.")
	case 1:
		c.Printf("Stopped — terminated 1 MicroVM")
	default:
		c.Printf("Stopped — terminated %d MicroVMs", terminated)
	}
}

// send drops the message if more than limit bytes are waiting.
func (c *Console) send(message string, limit int) {
	message = termtext.Clean(message)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return
	}
	if c.bytes > limit {
		c.dropped++
		return
	}
	c.reportDroppedLocked()
	c.pushLocked(message)
	bounded.Signal(c.wake)
}

func (c *Console) pushLocked(message string) {
	c.queue = append(c.queue, message)
	c.bytes += len(message) + messageBytes
}

func (c *Console) reportDroppedLocked() {
	if c.dropped > 0 {
		c.pushLocked(fmt.Sprintf("(%d messages were dropped while nothing read them)\n", c.dropped))
		c.dropped = 0
	}
}

func (c *Console) take() (message string, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.queue) == 0 {
		return "", false
	}
	message = c.queue[0]
	c.queue[0], c.queue = "", c.queue[1:]
	return message, true
}

// release frees the queue space of a message that has been written.
func (c *Console) release(message string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bytes -= len(message) + messageBytes
	if len(c.queue) == 0 {
		c.reportDroppedLocked()
	}
	c.stalled = false
	if c.written != nil {
		close(c.written)
		c.written = nil
	}
}

// drain waits until at most so many bytes are waiting, the reader has stopped, or the time is up.
func (c *Console) drain(bytes int, timeout time.Duration) {
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline); {
		c.mu.Lock()
		if c.stalled || c.bytes <= bytes {
			c.mu.Unlock()
			return
		}
		if c.written == nil {
			c.written = make(chan struct{})
		}
		written := c.written
		c.mu.Unlock()

		if !bounded.ClosedWithin(written, stallTimeout) {
			c.mu.Lock()
			c.stalled = c.written == written
			c.mu.Unlock()
		}
	}
}

// Close waits until all has been written, unless the reader stops or takes too long.
func (c *Console) Close() {
	c.mu.Lock()
	c.closed = true
	close(c.wake)
	c.mu.Unlock()
	c.drain(0, flushTimeout)
}
