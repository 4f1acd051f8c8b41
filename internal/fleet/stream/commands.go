package stream

import (
	"context"
	"errors"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/command"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

// Each link is one connection to the init. The gateway's [command.Client] does all the repeating, wherever the MicroVM has gone.

func waitOf(mode command.Mode) Wait {
	return Wait{Resume: mode != command.Reconnect, OutlastSuspend: mode != command.NewCall}
}

func (w Wait) mode() command.Mode {
	switch {
	case !w.Resume:
		return command.Reconnect
	case w.OutlastSuspend:
		return command.Input
	default:
		return command.NewCall
	}
}

// Commands is [engine.MicroVM.Commands]. Its KeepAwake does nothing, so the caller must replace that.
func (c Client) Commands() command.Client {
	return command.Client{Name: c.ID, Connect: c.connectCommands, KeepAwake: func() func() { return func() {} }}
}

func (c Client) connectCommands(ctx context.Context, mode command.Mode) (runtime.Commands, <-chan struct{}, error) {
	l, first, err := c.begin(ctx, call{Kind: commandsCall, Wait: waitOf(mode)})
	if err != nil && mode == command.Reconnect {
		return nil, nil, midCall(err)
	} else if err != nil {
		return nil, nil, err
	}
	conn := &commands{l, make(chan struct{})}
	if err := conn.outcome(first); err != nil {
		l.close()
		return nil, conn.cut, err
	}
	return conn, conn.cut, nil
}

// midCall marks the end of a MicroVM as having come during a call, which a [Route] cannot know.
func midCall(err error) error {
	if ended, ok := errors.AsType[*engine.EndedError](err); ok {
		return &engine.EndedError{Reason: ended.Reason, MidCall: true}
	}
	return err
}

type commands struct {
	link *link
	cut  chan struct{}
}

func (c *commands) Do(ctx context.Context, request guest.CommandRequest) (guest.CommandReply, error) {
	defer c.link.until(ctx)()
	_ = c.link.send(note{Request: &request}) // the answer fails too
	answer, err := c.link.receive()
	if err != nil {
		return guest.CommandReply{}, err
	}
	return answer.Reply, c.outcome(answer)
}

func (c *commands) outcome(answer note) error {
	if answer.Cut && !bounded.IsClosed(c.cut) {
		close(c.cut)
	}
	return answer.Error.Err()
}

func (c *commands) Close() error {
	c.link.close()
	return nil
}

func (s served) commands(wait Wait) error {
	conn, cut, err := s.vm.Commands().Connect(s.ctx, wait.mode())
	if cut == nil {
		return err
	}
	_ = s.send(note{Begun: true, Error: protocol.ErrorOf(err), Cut: err != nil && bounded.IsClosed(cut)}) // a failure ends s.ctx
	if err != nil {
		return err
	}
	defer conn.Close()
	untilCut, cancel := bounded.UntilClosed(s.ctx, cut)
	defer cancel()
	for {
		select {
		case <-s.ctx.Done():
			return nil
		case request := <-s.requests:
			reply, err := guest.CommandReply{}, runtime.ErrCut
			if !bounded.IsClosed(cut) {
				reply, err = conn.Do(untilCut, request)
			}
			_ = s.send(note{Reply: reply, Error: protocol.ErrorOf(err), Cut: errors.Is(err, runtime.ErrCut) && bounded.IsClosed(cut)})
		}
	}
}
