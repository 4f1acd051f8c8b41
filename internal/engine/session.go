package engine

import (
	"context"
	"errors"
	"time"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const reconnectInterval = 50 * time.Millisecond

// session makes requests about commands, one at a time. When a snapshot cuts
// its connection, it waits for the guest to run again and repeats the request.
type session struct {
	vm     *MicroVM
	manner manner
	// begun is set once a request may have reached the guest.
	begun bool
	// conn is nil between connections, and good until changed is closed.
	conn    runtime.Commands
	changed <-chan struct{}
}

func (s *session) do(ctx context.Context, request guest.CommandRequest) (guest.CommandReply, error) {
	for failures := 0; ; {
		reply, err := s.try(ctx, request)
		if !errors.Is(err, runtime.ErrCut) {
			return reply, err
		}
		s.close()
		if isClosed(s.changed) {
			failures = 0
		} else if failures++; failures > int(cutTimeout/reconnectInterval) {
			return reply, err
		}
		if (failures > 0 && !bounded.Sleep(ctx, reconnectInterval)) || ctx.Err() != nil {
			return reply, context.Cause(ctx)
		}
	}
}

func (s *session) try(ctx context.Context, request guest.CommandRequest) (reply guest.CommandReply, err error) {
	var g runtime.Guest
	if s.conn == nil || isClosed(s.changed) {
		s.close()
		if g, s.changed, err = s.vm.reach(ctx, s.manner); err != nil && s.begun {
			return reply, midCall(err)
		} else if err != nil {
			return reply, err
		}
		// What has begun is seen through, but does not undo a suspend that was asked for since.
		s.begun, s.manner = true, manner{waits: true}
	}
	ctx, cancel := untilClosed(ctx, s.changed)
	defer cancel()
	if s.conn == nil {
		if s.conn, err = g.Commands(ctx); err != nil {
			return reply, err
		}
	}
	return s.conn.Do(ctx, request)
}

func (s *session) close() {
	if s.conn != nil {
		s.conn.Close()
		s.conn = nil
	}
}
