package mux

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"sync"
	"time"
)

// Stream behaves like a TCP connection, except that what was written before
// Close always arrives. It is safe for concurrent use.
type Stream struct {
	session *Session
	id      uint32
	// writing keeps concurrent writes from interleaving.
	writing sync.Mutex

	// The rest is guarded by the session's mutex.
	changed  sync.Cond
	received bytes.Buffer
	// uncredited counts the bytes that have been read since the peer was last told.
	uncredited int
	// credit is how many bytes may be sent.
	credit                      int
	ended, peerEnded            bool
	closed, peerClosed          bool
	readDeadline, writeDeadline deadline
}

type deadline struct {
	at    time.Time
	timer *time.Timer
}

func (d *deadline) passed() bool { return !d.at.IsZero() && !time.Now().Before(d.at) }

func (s *Session) addStreamLocked(id uint32) *Stream {
	stream := &Stream{session: s, id: id, credit: windowBytes}
	stream.changed.L = &s.mu
	s.streams[id] = stream
	return stream
}

func (s *Stream) receiveLocked(f frame) error {
	defer s.changed.Broadcast()
	switch f.kind {
	case kindData:
		if s.peerEnded || s.received.Len()+s.uncredited+len(f.data) > windowBytes {
			return fmt.Errorf("%w: more data than a stream allows", ErrProtocol)
		}
		s.received.Write(f.data)
	case kindCredit:
		if f.size > uint32(windowBytes-s.credit) {
			return fmt.Errorf("%w: credit for data that was not sent", ErrProtocol)
		}
		s.credit += int(f.size)
	case kindEnd:
		s.peerEnded = true
	case kindClose:
		s.peerEnded, s.peerClosed = true, true
	}
	return nil
}

func (s *Stream) Read(p []byte) (int, error) {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	for ; ; s.changed.Wait() {
		switch {
		case s.closed:
			return 0, io.ErrClosedPipe
		case s.readDeadline.passed():
			return 0, os.ErrDeadlineExceeded
		case s.received.Len() > 0 || len(p) == 0:
			return s.takeLocked(p), nil
		case s.peerEnded:
			return 0, io.EOF
		case s.session.err != nil:
			return 0, s.session.err
		}
	}
}

func (s *Stream) takeLocked(p []byte) int {
	n := copy(p, s.received.Next(len(p)))
	s.uncredited += n
	if s.uncredited >= windowBytes/4 {
		s.session.sendLocked(frame{kind: kindCredit, stream: s.id, size: uint32(s.uncredited)})
		s.uncredited = 0
	}
	return n
}

func (s *Stream) Write(p []byte) (written int, err error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	for {
		switch {
		case s.ended || s.peerClosed:
			return written, io.ErrClosedPipe
		case s.session.err != nil:
			return written, s.session.err
		case s.writeDeadline.passed():
			return written, os.ErrDeadlineExceeded
		case s.credit == 0 || len(s.session.queue) >= busyQueueBytes:
			s.changed.Wait()
			continue
		}
		n := min(len(p)-written, s.credit, maxDataBytes)
		s.session.sendLocked(frame{kind: kindData, stream: s.id, size: uint32(n), data: p[written:][:n]})
		s.credit -= n
		written += n
		if written == len(p) {
			return written, nil
		}
	}
}

// CloseWrite ends the peer's reads, once it has had all that was written.
func (s *Stream) CloseWrite() error {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	if !s.ended {
		s.ended = true
		s.session.sendLocked(frame{kind: kindEnd, stream: s.id})
		s.changed.Broadcast()
	}
	return s.session.err
}

// Close is CloseWrite, and fails the peer's writes too. A repeat is safe.
func (s *Stream) Close() error {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	s.closeLocked()
	return nil
}

func (s *Stream) closeLocked() {
	if s.closed {
		return
	}
	s.ended, s.closed, s.received = true, true, bytes.Buffer{}
	s.setLocked(&s.readDeadline, time.Time{})
	s.setLocked(&s.writeDeadline, time.Time{})
	delete(s.session.streams, s.id)
	s.session.sendLocked(frame{kind: kindClose, stream: s.id})
	s.changed.Broadcast()
}

// SetDeadline is as in net.Conn.
func (s *Stream) SetDeadline(t time.Time) error { return s.set(t, &s.readDeadline, &s.writeDeadline) }

// SetReadDeadline is as in net.Conn.
func (s *Stream) SetReadDeadline(t time.Time) error { return s.set(t, &s.readDeadline) }

// SetWriteDeadline is as in net.Conn.
func (s *Stream) SetWriteDeadline(t time.Time) error { return s.set(t, &s.writeDeadline) }

func (s *Stream) set(t time.Time, deadlines ...*deadline) error {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	if s.closed {
		return io.ErrClosedPipe
	}
	for _, d := range deadlines {
		s.setLocked(d, t)
	}
	return nil
}

func (s *Stream) setLocked(d *deadline, t time.Time) {
	if d.timer != nil {
		d.timer.Stop()
	}
	*d = deadline{at: t}
	if !t.IsZero() {
		d.timer = time.AfterFunc(time.Until(t), func() {
			s.session.mu.Lock()
			defer s.session.mu.Unlock()
			s.changed.Broadcast()
		})
	}
}
