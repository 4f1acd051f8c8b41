package command

import (
	"context"
	"errors"
	"time"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	// CutTimeout is how long a broken connection may go unexplained before its call fails.
	CutTimeout        = 5 * time.Second
	reconnectInterval = 50 * time.Millisecond
)

// session makes requests one at a time. When its connection is cut, it connects again and repeats the request.
type session struct {
	connect ConnectFunc
	// mode becomes Reconnect once a request may have reached the guest.
	mode Mode
	// conn is nil between connections, and good until cut is closed.
	conn runtime.Commands
	cut  <-chan struct{}
}

func (s *session) do(ctx context.Context, request guest.CommandRequest) (guest.CommandReply, error) {
	for unexplained := 0; ; {
		reply, err := s.try(ctx, request)
		if !errors.Is(err, runtime.ErrCut) {
			return reply, err
		}
		s.close()
		unexplained++
		switch {
		case bounded.IsClosed(s.cut):
			unexplained = 0
		case unexplained > int(CutTimeout/reconnectInterval):
			return reply, err
		default:
			bounded.Sleep(ctx, reconnectInterval)
		}
		if ctx.Err() != nil {
			return reply, context.Cause(ctx)
		}
	}
}

func (s *session) try(ctx context.Context, request guest.CommandRequest) (guest.CommandReply, error) {
	if s.conn == nil || bounded.IsClosed(s.cut) {
		s.close()
		conn, cut, err := s.connect(ctx, s.mode)
		if cut != nil {
			s.mode = Reconnect
		}
		s.conn, s.cut = conn, cut
		if err != nil {
			return guest.CommandReply{}, err
		}
	}
	ctx, cancel := bounded.UntilClosed(ctx, s.cut)
	defer cancel()
	return s.conn.Do(ctx, request)
}

func (s *session) close() {
	if s.conn != nil {
		s.conn.Close()
		s.conn = nil
	}
}
