// Package mux carries many streams over one link, between the host and a
// container's init. Each stream has half-close, deadlines and its own flow
// control, so one that is not read holds up no other.
//
// Whatever the peer sends or leaves unread, a session's memory is bounded and
// its deadlines hold. The init must stay a static program, so nothing here may
// import net, as the libraries for this job do.
package mux

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"sync"
)

const (
	// windowBytes is how much of a stream may be sent and not yet read.
	windowBytes = 256 << 10
	// busyQueueBytes of unsent frames make writers wait.
	busyQueueBytes = 128 << 10
	// maxQueueBytes is reached only by frames that cannot wait, when the peer has long stopped reading.
	maxQueueBytes = 4 << 20
)

var (
	// ErrProtocol is matched when the peer has broken the rules.
	ErrProtocol = errors.New("the link carried something invalid")
	// ErrLinkClosed is a link that either side has closed.
	ErrLinkClosed = errors.New("the link is closed")
)

// Session is one end of a link. It is safe for concurrent use.
type Session struct {
	link   io.ReadWriteCloser
	accept func(*Stream) // nil on the host

	// mu also guards the streams' fields. It is never held while the link is used.
	mu      sync.Mutex
	streams map[uint32]*Stream
	lastID  uint32
	queue   []byte
	queued  sync.Cond
	err     error
}

// Connect starts the host's end, which opens the streams.
func Connect(link io.ReadWriteCloser) *Session {
	s := newSession(link, nil)
	go s.receive()
	return s
}

// Serve is the init's end, and returns why the link ended. It gives accept each
// stream in the order of their opening, and reads nothing until accept returns.
func Serve(link io.ReadWriteCloser, accept func(*Stream)) error {
	s := newSession(link, accept)
	s.receive()
	return s.err
}

func newSession(link io.ReadWriteCloser, accept func(*Stream)) *Session {
	s := &Session{link: link, accept: accept, streams: map[uint32]*Stream{}}
	s.queued.L = &s.mu
	go s.transmit()
	return s
}

// Open starts a stream, without waiting for the peer.
func (s *Session) Open() (*Stream, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return nil, s.err
	}
	for s.lastID++; s.streams[s.lastID] != nil; s.lastID++ { // the ids may wrap around
	}
	s.sendLocked(frame{kind: kindOpen, stream: s.lastID})
	return s.addStreamLocked(s.lastID), nil
}

// CloseStreams closes every stream but one.
func (s *Session) CloseStreams(except *Stream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, stream := range s.streams {
		if stream != except {
			stream.closeLocked()
		}
	}
}

// Close closes the link. What the streams have received can still be read.
func (s *Session) Close() { s.fail(ErrLinkClosed) }

func (s *Session) fail(err error) {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = ErrLinkClosed // otherwise a stream that was cut short would look complete
	}
	s.mu.Lock()
	s.failLocked(err)
	s.mu.Unlock()
	s.link.Close()
}

func (s *Session) failLocked(err error) {
	if s.err == nil {
		s.err, s.queue = err, nil
		s.queued.Signal()
		s.wakeStreamsLocked()
	}
}

func (s *Session) wakeStreamsLocked() {
	for _, stream := range s.streams {
		stream.changed.Broadcast()
	}
}

func (s *Session) sendLocked(f frame) {
	if len(s.queue) > maxQueueBytes {
		s.failLocked(fmt.Errorf("%w: the peer does not read", ErrProtocol))
	}
	if s.err == nil {
		s.queue = f.append(s.queue)
		s.queued.Signal()
	}
}

// transmit is the only writer to the link, so that nothing else can block on it.
func (s *Session) transmit() {
	var batch []byte
	var err error
	for err == nil {
		if batch, err = s.nextBatch(batch[:0]); err == nil {
			_, err = s.link.Write(batch)
		}
	}
	// The peer may have sent more before it closed, so after a write error receive keeps reading, and ends the session.
	s.mu.Lock()
	failed := s.err != nil
	s.mu.Unlock()
	if failed {
		s.link.Close()
	}
}

// nextBatch waits for frames, and trades an empty buffer for them.
func (s *Session) nextBatch(empty []byte) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.queue) == 0 && s.err == nil {
		s.queued.Wait()
	}
	batch := s.queue
	s.queue = empty
	if len(batch) >= busyQueueBytes {
		s.wakeStreamsLocked()
	}
	return batch, s.err
}

func (s *Session) receive() {
	reader := bufio.NewReader(s.link)
	scratch := new([maxDataBytes]byte)
	for {
		f, err := readFrame(reader, scratch)
		if err == nil {
			err = s.dispatch(f)
		}
		if err != nil {
			s.fail(err)
			return
		}
	}
}

func (s *Session) dispatch(f frame) error {
	if f.kind == kindOpen {
		return s.admit(f.stream)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if stream := s.streams[f.stream]; stream != nil && s.err == nil {
		return stream.receiveLocked(f)
	}
	return s.err // the frame crossed our kindClose
}

func (s *Session) admit(id uint32) error {
	if s.accept == nil {
		return fmt.Errorf("%w: the guest opened a stream", ErrProtocol)
	}
	s.mu.Lock()
	stream := s.addStreamLocked(id)
	s.mu.Unlock()
	s.accept(stream)
	return nil
}
