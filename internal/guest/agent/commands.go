//go:build linux

package agent

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/guest"
)

// maxCommandRequestBytes allows for the longest arguments, each byte escaped.
const maxCommandRequestBytes = 32 << 20

// commands are those that the host has started. They belong to no connection, and so outlive a snapshot.
type commands struct {
	mu      sync.Mutex
	all     []*command // oldest first
	lastEnd time.Time
}

// serveCommands serves [guest.OpCommands].
func (a *agent) serveCommands(host io.Writer, input *bufio.Reader) {
	connected, hangUp := context.WithCancel(context.Background())
	defer hangUp()
	requests := make(chan guest.CommandRequest)
	go func() { // keeps reading while a request waits, to notice if the host hangs up
		defer hangUp()
		for {
			var request guest.CommandRequest
			if guest.ReadMessage(input, maxCommandRequestBytes, &request) != nil {
				return
			}
			select {
			case requests <- request:
			case <-connected.Done():
				return
			}
		}
	}()
	for {
		select {
		case request := <-requests:
			reply, err := a.perform(connected, request)
			reply.Failure = guest.FailureOf(err)
			if connected.Err() != nil {
				return
			}
			if err := guest.WriteMessage(host, reply); err != nil {
				return
			}
		case <-connected.Done():
			return
		}
	}
}

func (a *agent) perform(connected context.Context, request guest.CommandRequest) (reply guest.CommandReply, err error) {
	switch request.Action {
	case guest.List:
		return a.commands.list(), nil
	case guest.AwaitApp:
		return guest.CommandReply{Status: a.awaitApp(connected)}, nil
	case guest.Inherit:
		for _, c := range a.commands.snapshot() {
			c.output.release(func(reader string) bool { return !strings.HasPrefix(reader, request.Reader) })
		}
		return reply, nil
	case guest.Measure:
		return guest.CommandReply{Use: measure()}, nil
	case guest.Start, guest.Spawn:
		err = a.startOnce(connected, request)
	}
	c := a.commands.find(request.ID)
	if err != nil {
		return reply, err
	} else if c == nil {
		return reply, &guest.Failure{Missing: guest.MissingCommand, Message: fmt.Sprintf("the MicroVM has no command %s; it keeps the last %d detached ones that have ended", request.ID, guest.KeptCommands)}
	}

	if a.lastingConnections {
		a.letGoAtHangUp(connected, c, request)
	}
	switch request.Action {
	case guest.Start, guest.Spawn: // done above
	case guest.Read:
		reply.Offset, reply.Output = c.output.read(connected, request.Reader, request.Offset, request.Wait)
	case guest.Write:
		err = c.write(connected, request)
	case guest.Resize:
		err = c.resize(request.Size)
	case guest.Signal:
		if c.signals.isNew(request.Token) {
			a.signalCommand(c, unix.Signal(request.Signal))
		}
	case guest.Release:
		c.output.releaseReader(request.Reader)
	case guest.Forget:
		a.forgetCommand(c)
	default:
		err = fmt.Errorf("unknown action %q", request.Action)
	}
	reply.Status = c.status()
	return reply, err
}

func (a *agent) forgetCommand(c *command) {
	a.children.signalGroup(c.process, unix.SIGKILL)
	c.output.release(func(string) bool { return true })
	a.commands.forget(c)
}

func (a *agent) startOnce(connected context.Context, request guest.CommandRequest) error {
	table := &a.commands
	table.mu.Lock()
	defer table.mu.Unlock()
	running := 0
	for _, c := range table.all {
		if c.id == request.ID {
			return nil
		} else if !c.output.hasEnded() {
			running++
		}
	}
	if running >= guest.MaxCommands {
		return fmt.Errorf("the MicroVM is already running %d commands; wait for one, or kill one", running)
	}
	if request.Command == nil || len(request.Command.Args) == 0 {
		return errors.New("no program was named")
	}
	c := newCommand(request.ID, *request.Command)
	c.spawned = request.Action == guest.Spawn
	c.output.hold(connected, request.Reader, 0)
	if err := a.startCommand(c); err != nil {
		return err
	}
	table.all = append(table.all, c)
	if c.Interactive {
		go func() {
			c.output.awaitNoReader()
			a.forgetCommand(c)
		}()
	}
	return nil
}

// noteEnd records a command's end, and drops the oldest ended commands that have no reader.
func (t *commands) noteEnd(ended *command) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if ended.endedAt = time.Now(); !ended.Interactive {
		t.lastEnd = ended.endedAt
	}
	finished := slices.DeleteFunc(slices.Clone(t.all), func(c *command) bool { return c.endedAt.IsZero() || c.output.isHeld() })
	slices.SortFunc(finished, func(a, b *command) int { return a.endedAt.Compare(b.endedAt) })
	finished = finished[:max(0, len(finished)-guest.KeptCommands)]
	t.all = slices.DeleteFunc(t.all, func(c *command) bool { return slices.Contains(finished, c) })
}

func (t *commands) forget(gone *command) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.all = slices.DeleteFunc(t.all, func(c *command) bool { return c == gone })
}

func (t *commands) snapshot() []*command {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.all)
}

func (t *commands) find(id string) *command {
	for _, c := range slices.Backward(t.snapshot()) {
		if c.id == id || guest.ByPID(c.process.pid) == id {
			return c
		}
	}
	return nil
}

func (t *commands) list() (reply guest.CommandReply) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.lastEnd.IsZero() {
		reply.QuietFor = new(time.Since(t.lastEnd))
	}
	for _, c := range t.all {
		status := c.status()
		status.Note = c.Note
		reply.Commands = append(reply.Commands, status)
		if c.endedAt.IsZero() && !c.Interactive {
			reply.QuietFor = new(time.Duration(0))
		}
	}
	return reply
}
