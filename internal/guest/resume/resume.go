// Package resume is a stream of bytes that outlives the connections that carry it, with none lost or repeated.
//
// Each end keeps what it has written until the other acknowledges it, and sends that again on the next
// connection. Whatever the peer sends, a stream's memory is bounded.
package resume

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"sync"
	"time"
)

// windowBytes is how much may be written and not yet acknowledged.
const windowBytes = 1 << 20

var (
	// ErrPeerClosed ends a stream that the other end has closed, or does not know.
	ErrPeerClosed = errors.New("the other end has closed the stream")
	// ErrProtocol ends a stream whose other end has broken the rules.
	ErrProtocol = errors.New("the other end sent something invalid")
	// ErrStalled is a connection on which nothing has been acknowledged for too long.
	ErrStalled = errors.New("the connection has stopped answering")

	errReplaced = errors.New("another connection has taken over")
)

// Stream is one end. It must be read all the time, since acknowledgements arrive behind data. It is safe for concurrent use.
type Stream struct {
	reader *io.PipeReader
	writer *io.PipeWriter
	// carrying is held by the one Carry that may deliver data.
	carrying sync.Mutex

	mu      sync.Mutex
	changed sync.Cond
	// unacknowledged begins at the offset acknowledged.
	unacknowledged         bytes.Buffer
	acknowledged, received int64
	// waitingSince is when an acknowledgement became due, or the peer was last heard if that is later.
	waitingSince, lastHeard time.Time
	current                 *carrier
	err                     error
}

// carrier is one connection. The stream's mutex guards err.
type carrier struct {
	conn io.ReadWriteCloser
	err  error
}

func New() *Stream {
	s := &Stream{}
	s.reader, s.writer = io.Pipe()
	s.changed.L = &s.mu
	return s
}

func (s *Stream) Read(p []byte) (int, error) { return s.reader.Read(p) }

// Write waits while too much is unacknowledged.
func (s *Stream) Write(p []byte) (written int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for written < len(p) && s.err == nil {
		n := min(len(p)-written, windowBytes-s.unacknowledged.Len())
		if n == 0 {
			s.changed.Wait()
			continue
		}
		if s.unacknowledged.Len() == 0 {
			s.waitingSince = time.Now()
		}
		s.unacknowledged.Write(p[written:][:n])
		written += n
		s.changed.Broadcast()
	}
	return written, s.err
}

// Close ends the stream, and drops what is unsent. A connection that carries it, now or later, tells the other end.
func (s *Stream) Close() error {
	s.fail(io.ErrClosedPipe)
	return nil
}

func (s *Stream) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = cmp.Or(s.err, err)
	s.writer.CloseWithError(s.err)
	s.changed.Broadcast()
}

// Err says why the stream has ended, or is nil.
func (s *Stream) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// LastHeard is when a frame last arrived, by the wall clock, which runs on while a laptop sleeps. It is zero if none has.
func (s *Stream) LastHeard() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lastHeard
}

// Carry moves the stream over conn, in place of any earlier one. It closes conn and returns once that has failed, has been
// replaced, or has kept an acknowledgement waiting for stallTimeout, unless that is zero.
func (s *Stream) Carry(conn io.ReadWriteCloser, stallTimeout time.Duration) error {
	c := &carrier{conn: conn}
	s.mu.Lock()
	earlier := s.current
	s.current, s.waitingSince = c, time.Now()
	s.mu.Unlock()
	if earlier != nil {
		_ = s.drop(earlier, errReplaced) // its own Carry returns the cause
	}
	s.carrying.Lock()
	defer s.carrying.Unlock()

	go s.transmit(c)
	if stallTimeout > 0 {
		done := make(chan struct{})
		defer close(done)
		go s.dropIfStalled(c, stallTimeout, done)
	}
	return s.drop(c, s.receive(c))
}

// drop returns the first cause that it was given for a connection.
func (s *Stream) drop(c *carrier, cause error) error {
	defer c.conn.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	c.err = cmp.Or(c.err, cause)
	s.changed.Broadcast()
	return c.err
}

func (s *Stream) dropIfStalled(c *carrier, timeout time.Duration, done <-chan struct{}) {
	for ticks := time.Tick(timeout / 8); ; {
		select {
		case <-done:
			return
		case <-ticks:
		}
		s.mu.Lock()
		stalled := s.unacknowledged.Len() > 0 && time.Since(s.waitingSince) > timeout
		s.mu.Unlock()
		if stalled {
			_ = s.drop(c, ErrStalled) // Carry returns the cause
		}
	}
}

// transmit starts with a frame even if there is nothing to say, which tells the peer where to go on from.
func (s *Stream) transmit(c *carrier) {
	var buffer []byte
	for sent, told := int64(0), int64(-1); ; {
		s.mu.Lock()
		for c.err == nil && s.err == nil && told == s.received && sent == s.writtenLocked() {
			s.changed.Wait()
		}
		f := frame{last: s.err != nil, received: s.received, offset: max(sent, s.acknowledged)}
		if unsent := s.unacknowledged.Bytes()[f.offset-s.acknowledged:]; !f.last {
			f.data = unsent[:min(len(unsent), maxDataBytes)]
		}
		buffer, sent, told = f.append(buffer[:0]), f.offset+int64(len(f.data)), f.received
		dropped := c.err != nil
		s.mu.Unlock()
		if dropped {
			return
		}
		if _, err := c.conn.Write(buffer); err != nil {
			_ = s.drop(c, err) // Carry returns the cause
			return
		}
		if f.last { // the peer hangs up when it has this
			return
		}
	}
}

func (s *Stream) writtenLocked() int64 { return s.acknowledged + int64(s.unacknowledged.Len()) }

func (s *Stream) receive(c *carrier) error {
	reader, scratch := bufio.NewReader(c.conn), new([maxDataBytes + sumBytes]byte)
	for {
		f, err := readFrame(reader, scratch)
		if err != nil {
			return err
		}
		fresh, err := s.accept(f)
		if err != nil {
			s.fail(err)
			return err
		}
		if len(fresh) > 0 {
			_, _ = s.writer.Write(fresh) // it fails only once the stream has ended
		}
	}
}

// accept returns the part of a frame's data that has not arrived before.
func (s *Stream) accept(f frame) (fresh []byte, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case f.last:
		return nil, ErrPeerClosed
	case s.err != nil:
		return nil, nil
	case f.received < 0, f.received > s.writtenLocked(), f.offset < 0, f.offset > s.received:
		return nil, ErrProtocol
	case f.received > s.acknowledged:
		s.unacknowledged.Next(int(f.received - s.acknowledged))
		s.acknowledged = f.received
	}
	fresh = f.data[min(s.received-f.offset, int64(len(f.data))):]
	s.received += int64(len(fresh))
	s.waitingSince, s.lastHeard = time.Now(), time.Now().Round(0)
	s.changed.Broadcast()
	return fresh, nil
}
