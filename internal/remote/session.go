package remote

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"time"

	"github.com/sandpit/sandpit/internal/api/guestcalls"
	"github.com/sandpit/sandpit/internal/guest/mux"
	"github.com/sandpit/sandpit/internal/guest/resume"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	// pingInterval is well within a minute, which is the soonest that AWS finds a MicroVM idle.
	pingInterval = 15 * time.Second
	// lingerTime is how long an unused connection is kept for the next call. It is silent, so it is not activity.
	lingerTime = time.Minute
)

var errClosed = errors.New("the client was closed during the call")

// session carries all of one client's calls in a MicroVM, over one connection at a time.
type session struct {
	all    *Sessions
	vm     MicroVM
	id     string
	stream *resume.Stream
	mux    *mux.Session
	// ctx ends with the session, and has the reason.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// hurry cuts short the wait before the next attempt to connect.
	hurry chan struct{}
	// stopped is closed once no connection is left.
	stopped chan struct{}

	// The mutex of all guards the rest.
	calls       map[*call]bool
	unusedSince time.Time
	connected   bool
}

// call is one connection to the helper, within a session.
type call struct {
	*mux.Stream
	session *session
	begun   time.Time
	// refuse ends the wait of a call that has not been let in.
	refuse context.CancelCauseFunc

	// The mutex of Sessions guards these.
	stage stage
	// passive lets the MicroVM go idle.
	passive bool
	// kills says that its hang-up would kill a command.
	kills bool
}

type stage int

const (
	// arriving has sent nothing, and fails if the MicroVM is suspended and traffic does not resume it.
	arriving stage = iota
	// typing is input for a command. It resumes the MicroVM if it may, and otherwise waits.
	typing
	// underWay only waits, since it must not undo a suspend that was asked for after it began.
	underWay
)

type withoutWakingKey struct{}

// WithoutWaking has new calls wait for a suspended MicroVM, as those that are under way do.
func WithoutWaking(ctx context.Context) context.Context {
	return context.WithValue(ctx, withoutWakingKey{}, true)
}

// open returns once the helper can be reached, and so a call that fails here has done nothing.
func (all *Sessions) open(ctx context.Context, vm MicroVM, stage stage) (*call, error) {
	if ctx.Value(withoutWakingKey{}) != nil {
		stage = underWay
	}
	waiting, refuse := context.WithCancelCause(ctx)
	defer refuse(nil)
	c := &call{begun: time.Now(), refuse: refuse, stage: stage}
	wasConnected := all.join(vm, c)
	s := c.session
	var err error
	if stage == arriving || !wasConnected { // keystrokes do not wait for a round trip
		err = s.ping(waiting)
	}
	if err == nil {
		c.Stream, err = s.mux.Open()
	}
	if err != nil {
		s.leave(c)
		return nil, s.explain(waiting, err, false)
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	c.stage = underWay
	return c, nil
}

func (all *Sessions) join(vm MicroVM, c *call) (connected bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	s := all.byID[vm.ID]
	if s == nil {
		s = &session{all: all, vm: vm, id: rand.Text(), stream: resume.New(), hurry: make(chan struct{}, 1), stopped: make(chan struct{}), calls: map[*call]bool{}}
		s.mux = mux.Connect(s.stream)
		s.ctx, s.cancel = context.WithCancelCause(context.Background())
		if all.byID == nil {
			all.byID = map[string]*session{}
		}
		all.byID[vm.ID] = s
		go s.run()
		go s.keepAlive()
	} else if !s.connected {
		bounded.Signal(s.hurry)
	}
	c.session, s.calls[c] = s, true
	return s.connected
}

func (s *session) leave(c *call) {
	s.all.mu.Lock()
	defer s.all.mu.Unlock()
	delete(s.calls, c)
	s.unusedSince = time.Now()
}

// Close may be repeated. If it kills a command, the call keeps the session until the helper has that, even through a suspend.
func (c *call) Close() error {
	s := c.session
	c.Stream.Close()
	s.all.mu.Lock()
	kills := c.kills
	c.passive = true
	s.all.mu.Unlock()
	if !kills {
		s.leave(c)
		return nil
	}
	go func() {
		_ = s.ping(s.ctx) // if it fails, the helper gives up on the session in time
		s.leave(c)
	}()
	return nil
}

func (c *call) setKills(kills bool) {
	c.session.all.mu.Lock()
	defer c.session.all.mu.Unlock()
	c.kills = kills
}

func (c *call) letSleep() {
	c.session.all.mu.Lock()
	defer c.session.all.mu.Unlock()
	c.passive = true
}

// ping returns once the helper has had all that was sent before. It hangs up on a connection that brings no request.
func (s *session) ping(ctx context.Context) error {
	stream, err := s.mux.Open()
	if err != nil {
		return err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { stream.Close() })()
	if err := stream.CloseWrite(); err != nil {
		return err
	}
	if _, err := stream.Read(make([]byte, 1)); err != io.EOF {
		return err
	}
	return nil
}

// keepAlive makes traffic while a call lasts, since AWS counts nothing else as activity. It also ends a session that is not used.
func (s *session) keepAlive() {
	for bounded.Sleep(s.ctx, pingInterval) {
		if s.has(func(c *call) bool { return !c.passive }) {
			_ = s.ping(s.ctx) // if it gets no answer, the connection is replaced
		}
		s.endIfUnused(lingerTime)
	}
}

func (s *session) has(matches func(*call) bool) bool {
	s.all.mu.Lock()
	defer s.all.mu.Unlock()
	for c := range s.calls {
		if matches(c) {
			return true
		}
	}
	return false
}

// endIfUnused says no goodbye, which would be activity, and could wake the MicroVM.
func (s *session) endIfUnused(atLeast time.Duration) {
	s.all.mu.Lock()
	defer s.all.mu.Unlock()
	if len(s.calls) == 0 && time.Since(s.unusedSince) >= atLeast {
		s.endLocked(errClosed)
	}
}

func (s *session) end(cause error) {
	s.all.mu.Lock()
	defer s.all.mu.Unlock()
	s.endLocked(cause)
}

func (s *session) endLocked(cause error) {
	if s.all.byID[s.vm.ID] == s {
		delete(s.all.byID, s.vm.ID)
	}
	s.cancel(cause)
}

func (s *session) sayGoodbye() {
	s.all.mu.Lock()
	connected := s.connected
	s.all.mu.Unlock()
	if connected {
		s.stream.Close()
		bounded.ClosedWithin(s.stopped, closeTimeout)
	}
	s.end(errClosed)
}

// explain turns the failure of a call's connection into its cause.
func (s *session) explain(ctx context.Context, err error, midCall bool) error {
	if s.stream.Err() != nil && ctx.Err() == nil {
		bounded.ClosedWithin(s.ctx.Done(), closeTimeout) // run is about to say why
	}
	cause := cmp.Or(context.Cause(ctx), context.Cause(s.ctx), err)
	if ended, ok := errors.AsType[*endedError](cause); ok {
		return guestcalls.Terminated(s.vm.ID, ended.reason, midCall)
	}
	return cause
}
