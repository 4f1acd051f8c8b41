package fake

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
)

var errFrozen = errors.New("the guest is frozen")

// Guest implements [runtime.Persistent]. Its app keeps a count, which a request for /add raises, and which is the body of every answer.
type Guest struct {
	Spec      runtime.Spec
	id        string
	runtime   *Runtime
	createdAt time.Time
	ctx       context.Context
	cancel    context.CancelFunc
	appExited chan struct{}

	mu    sync.Mutex
	state State
	exit  runtime.Exit
	// connections ends, and is replaced, at each snapshot.
	connections    context.Context
	cutConnections context.CancelFunc
}

// State is what has been done to a guest.
type State struct {
	Frozen, Active, Stopped bool
	// Requests are the last parts of the paths that it was asked for.
	Requests []string
	// Launches are those that were applied to it.
	Launches []guest.Launch
	// Count is all of its memory that a snapshot keeps.
	Count int
}

// State returns a copy.
func (g *Guest) State() State {
	g.mu.Lock()
	defer g.mu.Unlock()
	state := g.state
	state.Requests = slices.Clone(state.Requests)
	return state
}

func (g *Guest) update(change func(*State)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change(&g.state)
}

// End ends the guest as if by itself.
func (g *Guest) End(exit runtime.Exit) {
	g.update(func(*State) { g.exit = exit })
	g.cancel()
}

// ExitApp ends the app, and the guest too unless its launch said to outlive that.
func (g *Guest) ExitApp(code int) {
	g.update(func(*State) { g.exit.Code = code })
	close(g.appExited)
	if launches := g.State().Launches; len(launches) == 0 || !launches[len(launches)-1].OutliveApp {
		g.cancel()
	}
}

func (g *Guest) kill() {
	g.update(func(s *State) { s.Stopped = true })
	g.cancel()
}

func (g *Guest) freeze() error {
	g.update(func(s *State) {
		s.Frozen = true
		g.cutConnections()
		g.connections, g.cutConnections = context.WithCancel(g.ctx)
	})
	return g.ctx.Err()
}

func (g *Guest) thaw() error {
	g.update(func(s *State) { s.Frozen = false })
	return g.ctx.Err()
}

func (g *Guest) checkRunning() error {
	if g.State().Frozen {
		return errFrozen
	}
	return g.ctx.Err()
}

func (g *Guest) Freeze(ctx context.Context) error { return g.runtime.call(ctx, Freeze, g, g.freeze) }

func (g *Guest) Activate(ctx context.Context, _ runtime.Attachment) error {
	return g.runtime.call(ctx, Activate, g, func() (err error) {
		g.update(func(s *State) {
			if s.Active {
				err = errors.New("the guest is already in use")
			}
			s.Frozen, s.Active = false, true
		})
		return err
	})
}

func (g *Guest) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	cut, err := g.runtime.applyFault(ctx, Dial, g)
	if err := errors.Join(err, g.checkRunning()); err != nil {
		return nil, err
	}
	if !slices.Contains(g.activity().Ports, port) {
		return nil, runtime.ErrRefused
	}
	client, server := net.Pipe()
	g.mu.Lock()
	defer g.mu.Unlock()
	go g.serve(g.connections, server, cut)
	return client, nil
}

func (g *Guest) serve(ctx context.Context, conn net.Conn, cut bool) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	request, err := http.ReadRequest(bufio.NewReader(conn))
	if err != nil {
		return
	}
	_, _ = io.Copy(io.Discard, request.Body)
	name, status := path.Base(request.URL.Path), http.StatusOK
	var count string
	g.update(func(s *State) {
		s.Requests = append(s.Requests, name)
		if name == "add" && ctx.Err() == nil {
			s.Count++
		}
		count = strconv.Itoa(s.Count)
	})
	if g.runtime.Answer != nil {
		status = g.runtime.Answer(ctx, g, name)
	}
	if ctx.Err() == nil && !cut {
		fmt.Fprintf(conn, "HTTP/1.1 %d Status\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s", status, len(count), count)
	}
}

func (g *Guest) ApplyLaunch(ctx context.Context, launch guest.Launch) error {
	return g.runtime.call(ctx, ApplyLaunch, g, func() error {
		g.update(func(s *State) { s.Launches = append(slices.Clip(s.Launches), launch) })
		return g.checkRunning()
	})
}

func (g *Guest) Shell(ctx context.Context, _ guest.Shell) (runtime.Terminal, error) {
	return nil, g.runtime.call(ctx, Shell, g, func() error { return errors.New("a fake guest has no shell") })
}

func (g *Guest) Commands(ctx context.Context) (runtime.Commands, error) {
	if g.runtime.Commands == nil {
		return nil, errors.New("a fake guest runs no commands")
	}
	if err := g.runtime.call(ctx, Commands, g, g.checkRunning); err != nil {
		return nil, err
	}
	return commands{g}, nil
}

type commands struct{ *Guest }

func (c commands) Do(ctx context.Context, request guest.CommandRequest) (reply guest.CommandReply, err error) {
	if request.Action == guest.AwaitApp {
		return c.awaitApp(ctx)
	}
	err = c.runtime.call(ctx, Do, c.Guest, func() error {
		reply = c.runtime.Commands(time.Since(c.createdAt))
		return nil
	})
	return reply, err
}

func (g *Guest) awaitApp(ctx context.Context) (guest.CommandReply, error) {
	select {
	case <-g.appExited:
		return guest.CommandReply{Status: guest.CommandStatus{Ended: true, ExitCode: g.Exit().Code}}, nil
	case <-ctx.Done():
		return guest.CommandReply{}, runtime.ErrCut
	}
}

func (commands) Close() error { return nil }

func (g *Guest) Activity(ctx context.Context) (guest.Activity, error) {
	return g.activity(), g.runtime.call(ctx, Activity, g, g.checkRunning)
}

func (g *Guest) activity() guest.Activity {
	if g.runtime.Activity == nil {
		return guest.Activity{Ports: []uint16{8080}}
	}
	return g.runtime.Activity(time.Since(g.createdAt))
}

// Snapshot implements [runtime.Savable]. It leaves the guest halted even if it fails.
func (g *Guest) Snapshot(ctx context.Context, dir string) error {
	if err := g.freeze(); err != nil {
		return err
	}
	time.Sleep(g.runtime.Delay)
	return g.runtime.call(ctx, Snapshot, g, func() error {
		return errors.Join(g.ctx.Err(), os.WriteFile(filepath.Join(dir, MemoryFile), fmt.Appendf(nil, memoryFormat, g.State().Count), 0o600))
	})
}

func (g *Guest) Continue(ctx context.Context) error { return g.runtime.call(ctx, Continue, g, g.thaw) }

func (g *Guest) Standby(ctx context.Context) error { return g.runtime.call(ctx, Standby, g, g.freeze) }

func (g *Guest) ChangeEgress(rules.Grant) {}

func (g *Guest) ID() string { return g.id }

func (g *Guest) Detach() { g.update(func(s *State) { s.Active = false }) }

func (g *Guest) Done() <-chan struct{} { return g.ctx.Done() }

func (g *Guest) Exit() runtime.Exit {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.exit
}

// Stop implements [runtime.Guest]. As with a real guest, only the cleanup after it can hang.
func (g *Guest) Stop() {
	g.kill()
	_, _ = g.runtime.applyFault(context.Background(), Stop, g)
}
