// Package helper serves commands and files in a guest on AWS: see [guest.HelperPath].
//
// It is two processes. One lasts as long as a shell's connection, and joins that terminal to the other, which has
// the commands and sessions. They meet at a Unix socket that only root can reach.
package helper

import (
	"bufio"
	"io"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/mux"
	"github.com/sandpit/sandpit/internal/guest/resume"
	"github.com/sandpit/sandpit/internal/util/relay"
)

const (
	maxAttachBytes = 4 << 10
	// graceStep is short, because the clock runs on while the guest is suspended.
	graceStep = 10 * time.Second
)

// Sessions are those of every host that uses the guest. It is safe for concurrent use.
type Sessions struct {
	handle func(relay.Conn)

	mu   sync.Mutex
	byID map[string]*session
}

type session struct {
	*resume.Stream
	// connections counts all that have carried it. The mutex of Sessions guards it.
	connections int
}

// NewSessions takes the handler of each connection within a session.
func NewSessions(handle func(relay.Conn)) *Sessions {
	return &Sessions{handle: handle, byID: map[string]*session{}}
}

// Serve has a shell's connection carry the session that it names. It returns once that has ended, or has another connection.
func (all *Sessions) Serve(shell io.ReadWriteCloser) {
	reader := bufio.NewReader(shell)
	var attach guest.Attach
	if guest.ReadMessage(reader, maxAttachBytes, &attach) != nil {
		shell.Close()
		return
	}
	s, ours := all.join(attach)
	_ = s.Carry(struct { // why it ended is for the host to find out
		io.Reader
		io.WriteCloser
	}{reader, shell}, 0)

	for waited := time.Duration(0); s.Err() == nil && waited < guest.HelperGrace && all.isLatest(s, ours); waited += graceStep {
		time.Sleep(graceStep)
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if s.connections == ours && all.byID[attach.Session] == s {
		delete(all.byID, attach.Session)
		s.Close()
	}
}

func (all *Sessions) isLatest(s *session, connection int) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	return s.connections == connection
}

func (all *Sessions) join(attach guest.Attach) (_ *session, connection int) {
	all.mu.Lock()
	defer all.mu.Unlock()
	s := all.byID[attach.Session]
	switch {
	case s != nil:
	case attach.Known:
		s = &session{Stream: resume.New()}
		s.Close()
	default:
		s = &session{Stream: resume.New()}
		all.byID[attach.Session] = s
		go mux.Serve(s, func(stream *mux.Stream) { go all.handle(stream) }) //nolint:errcheck // its streams are told why it ended
	}
	s.connections++
	return s, s.connections
}
