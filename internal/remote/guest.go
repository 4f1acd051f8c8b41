package remote

import (
	"bufio"
	"context"
	"errors"
	"net"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/tree"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/command"
	"github.com/sandpit/sandpit/internal/runtime/initclient"
)

// Guest is a MicroVM's commands and files. Like a server's, a new call resumes the MicroVM if its policy allows, and keeps it from going idle.
type Guest struct {
	sessions *Sessions
	vm       MicroVM
}

// Commands never has to repeat a request, since a session's connections are not cut.
func (g Guest) Commands() command.Client {
	return command.Client{Name: g.vm.ID, Connect: g.connectCommands, KeepAwake: func() func() { return func() {} }} // an open call does that
}

func (g Guest) connectCommands(ctx context.Context, mode command.Mode) (runtime.Commands, <-chan struct{}, error) {
	stage := arriving
	switch mode {
	case command.Input:
		stage = typing
	case command.Reconnect: // only to let go of a command, which the helper has done at the hang-up
		return nil, nil, net.ErrClosed
	}
	c, err := g.sessions.open(ctx, g.vm, stage)
	if err != nil {
		return nil, nil, err
	}
	return &commands{call: c, replies: bufio.NewReader(c)}, make(chan struct{}), nil
}

// commands is a connection of [guest.OpCommands]. It sends its first request behind that, which saves a round trip.
type commands struct {
	*call
	replies *bufio.Reader
	opened  bool
}

func (c *commands) Do(ctx context.Context, request guest.CommandRequest) (reply guest.CommandReply, err error) {
	if request.Action == guest.Forget || request.Action == guest.Release {
		return reply, c.Close() // which means the same to the helper, and needs no answer
	}
	if request.Action == guest.Start && request.Reader != "" {
		c.setKills(true)
	}
	defer context.AfterFunc(ctx, func() { c.Close() })()
	if err := c.exchange(request, &reply); err != nil {
		return reply, c.session.explain(ctx, err, true)
	}
	if reply.Status.Ended || reply.Failure != nil {
		c.setKills(false)
	}
	if reply.Failure != nil {
		return reply, reply.Failure
	}
	return reply, nil
}

func (c *commands) exchange(request guest.CommandRequest, reply *guest.CommandReply) error {
	requests, replies := []any{guest.Request{Op: guest.OpCommands}, request}, []any{&guest.Reply{}, reply}
	if c.opened {
		requests, replies = requests[1:], replies[1:]
	}
	c.opened = true
	for _, request := range requests {
		if err := guest.WriteMessage(c, request); err != nil {
			return err
		}
	}
	for _, reply := range replies {
		if err := guest.ReadMessage(c.replies, initclient.MaxCommandReplyBytes, reply); err != nil {
			return err
		}
	}
	return nil
}

func (g Guest) CallFiles(ctx context.Context, request guest.FileRequest, sink tree.Sink) error {
	return g.transfer(ctx, func(helper initclient.Client, _ *call) error { return helper.CallFiles(ctx, request, sink) })
}

func (g Guest) SendFiles(ctx context.Context, request guest.FileRequest, source tree.Source) error {
	return g.transfer(ctx, func(helper initclient.Client, _ *call) error { return helper.SendFiles(ctx, request, source) })
}

// WatchFiles lets the MicroVM go idle once it has begun. It misses nothing across a suspend.
func (g Guest) WatchFiles(ctx context.Context, request guest.FileRequest, take func([]guest.FileEvent) error) error {
	return g.transfer(ctx, func(helper initclient.Client, c *call) error {
		return helper.WatchFiles(ctx, request, func(events []guest.FileEvent) error {
			c.letSleep()
			return take(events)
		})
	})
}

func (g Guest) transfer(ctx context.Context, move func(initclient.Client, *call) error) error {
	c, err := g.sessions.open(ctx, g.vm, arriving)
	if err != nil {
		return err
	}
	defer c.Close()
	err = move(initclient.Client{Connect: func(context.Context) (initclient.Conn, error) { return c, nil }}, c)
	if errors.Is(err, runtime.ErrCut) {
		return c.session.explain(ctx, err, true)
	}
	return err
}

// KeepAwake keeps the MicroVM from going idle between calls, until release is called.
func (g Guest) KeepAwake(ctx context.Context) (release func(), _ error) {
	c, err := g.sessions.open(ctx, g.vm, arriving)
	if err != nil {
		return nil, asRefusal(err)
	}
	return func() { c.Close() }, nil
}

// flush waits briefly until the helper has had all that was sent, such as the hang-up that kills a command.
func (g Guest) flush() {
	g.sessions.mu.Lock()
	s := g.sessions.byID[g.vm.ID]
	connected := s != nil && s.connected
	g.sessions.mu.Unlock()
	if connected {
		ctx, cancel := context.WithTimeout(s.ctx, closeTimeout)
		defer cancel()
		_ = s.ping(ctx) // otherwise it learns later
	}
}

// LocalAddr and RemoteAddr make a call a [net.Conn].
func (c *call) LocalAddr() net.Addr  { return &net.UnixAddr{} }
func (c *call) RemoteAddr() net.Addr { return &net.UnixAddr{} }
