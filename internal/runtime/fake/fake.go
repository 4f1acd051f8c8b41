// Package fake is a runtime whose guests are only values. It lets tests run the
// engine on a controlled clock, and inject faults that real guests rarely have.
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
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/tree"
	"github.com/sandpit/sandpit/internal/runtime"
)

// Runtime implements [runtime.Adopter]. Set its fields before using it.
type Runtime struct {
	// Answer gives the status for a request, by the last part of its path. It
	// may block until ctx ends. Nil answers 200 to everything.
	Answer func(ctx context.Context, g *Guest, name string) int
	// Activity is what every guest reports, given its age. Nil is an idle server on 8080.
	Activity func(age time.Duration) guest.Activity
	// Commands, if not nil, answers every request about commands, given the guest's age.
	Commands func(age time.Duration) guest.CommandReply
	// SnapshotErr, if not nil, decides whether a snapshot fails.
	SnapshotErr func() error
	// RestoreErr, if not nil, fails every restore.
	RestoreErr error
	// Delay is how long a restore or a snapshot takes.
	Delay time.Duration

	mu     sync.Mutex
	guests []*Guest
}

// Version implements [runtime.Runtime].
func (*Runtime) Version() string { return "fake" }

// Start implements [runtime.Runtime].
func (r *Runtime) Start(_ context.Context, spec runtime.Spec) (runtime.Guest, error) {
	g := &Guest{Spec: spec, runtime: r, born: time.Now()}
	g.life, g.end = context.WithCancel(context.Background())
	r.mu.Lock()
	defer r.mu.Unlock()
	r.guests = append(r.guests, g)
	return g, nil
}

// Restore implements [runtime.Restorer].
func (r *Runtime) Restore(ctx context.Context, spec runtime.Spec, dir string) (runtime.Savable, error) {
	time.Sleep(r.Delay)
	if r.RestoreErr != nil {
		return nil, r.RestoreErr
	}
	if _, err := os.Stat(filepath.Join(dir, "memory")); err != nil {
		return nil, err
	}
	g, err := r.Start(ctx, spec)
	return g.(*Guest), err
}

// Adopt implements [runtime.Adopter].
func (r *Runtime) Adopt(_ context.Context, id string) (runtime.Savable, error) {
	for _, g := range r.Alive() {
		if g.ID() == id {
			return g, nil
		}
	}
	return nil, runtime.ErrLost
}

// Discard implements [runtime.Adopter].
func (r *Runtime) Discard(id string) error {
	for _, g := range r.Alive() {
		if g.ID() == id {
			g.Stop()
		}
	}
	return nil
}

// Tidy implements [runtime.Adopter].
func (r *Runtime) Tidy(guests, _ []string) error {
	for _, g := range r.Alive() {
		if !slices.Contains(guests, g.ID()) {
			g.Stop()
		}
	}
	return nil
}

// Alive returns the guests that have not been stopped, oldest first.
func (r *Runtime) Alive() []*Guest {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.guests), func(g *Guest) bool { return g.State().Stopped })
}

// Guest implements [runtime.Lasting].
type Guest struct {
	Spec    runtime.Spec
	runtime *Runtime
	born    time.Time
	life    context.Context
	end     context.CancelFunc

	mu    sync.Mutex
	state State
	exit  runtime.Exit
}

// State is what has been done to a guest.
type State struct {
	Frozen, Active, Stopped bool
	// Requests are the last parts of the paths that it was asked for.
	Requests []string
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
	g.end()
}

// Freeze implements [runtime.Savable].
func (g *Guest) Freeze(context.Context) error {
	g.update(func(s *State) { s.Frozen = true })
	return nil
}

// Activate implements [runtime.Guest].
func (g *Guest) Activate(context.Context, runtime.Attachment) (err error) {
	g.update(func(s *State) {
		if s.Active {
			err = errors.New("the guest is already in use")
		}
		s.Frozen, s.Active = false, true
	})
	return err
}

// Dial implements [runtime.Guest].
func (g *Guest) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	activity, err := g.Activity(ctx)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(activity.Ports, port) {
		return nil, runtime.ErrRefused
	}
	client, server := net.Pipe()
	go g.serve(server)
	return client, nil
}

func (g *Guest) serve(conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(g.life, func() { conn.Close() })()
	request, err := http.ReadRequest(bufio.NewReader(conn))
	if err != nil {
		return
	}
	_, _ = io.Copy(io.Discard, request.Body)
	name, status := path.Base(request.URL.Path), http.StatusOK
	g.update(func(s *State) { s.Requests = append(s.Requests, name) })
	if g.runtime.Answer != nil {
		status = g.runtime.Answer(g.life, g, name)
	}
	if g.life.Err() == nil {
		fmt.Fprintf(conn, "HTTP/1.1 %d Status\r\nContent-Length: 0\r\nConnection: close\r\n\r\n", status)
	}
}

// Shell implements [runtime.Guest].
func (g *Guest) Shell(context.Context) (runtime.Terminal, error) {
	return nil, errors.New("a fake guest has no shell")
}

// Commands implements [runtime.Guest].
func (g *Guest) Commands(context.Context) (runtime.Commands, error) {
	if g.runtime.Commands == nil {
		return nil, errors.New("a fake guest runs no commands")
	}
	return commands{g}, nil
}

type commands struct{ *Guest }

func (c commands) Do(context.Context, guest.CommandRequest) (guest.CommandReply, error) {
	return c.runtime.Commands(time.Since(c.born)), nil
}

func (commands) Close() error { return nil }

// ReadFiles implements [runtime.Guest].
func (g *Guest) ReadFiles(context.Context, guest.Transfer, string, tree.Sink) error {
	return errors.New("a fake guest has no files")
}

// WriteFiles implements [runtime.Guest].
func (g *Guest) WriteFiles(context.Context, guest.Transfer, string, tree.Source) error {
	return errors.New("a fake guest has no files")
}

// Activity implements [runtime.Guest].
func (g *Guest) Activity(context.Context) (guest.Activity, error) {
	if g.runtime.Activity == nil {
		return guest.Activity{Ports: []uint16{8080}}, g.life.Err()
	}
	return g.runtime.Activity(time.Since(g.born)), g.life.Err()
}

// Snapshot implements [runtime.Savable].
func (g *Guest) Snapshot(_ context.Context, dir string) error {
	time.Sleep(g.runtime.Delay)
	if g.runtime.SnapshotErr != nil {
		if err := g.runtime.SnapshotErr(); err != nil {
			return err
		}
	}
	return errors.Join(g.life.Err(), os.WriteFile(filepath.Join(dir, "memory"), []byte("saved"), 0o600))
}

// Continue implements [runtime.Savable].
func (g *Guest) Continue(context.Context) error {
	g.update(func(s *State) { s.Frozen = false })
	return g.life.Err()
}

// Doze implements [runtime.Savable].
func (g *Guest) Doze(ctx context.Context) error { return g.Freeze(ctx) }

// ID implements [runtime.Lasting].
func (g *Guest) ID() string { return fmt.Sprintf("%p", g) }

// Leave implements [runtime.Lasting].
func (g *Guest) Leave() { g.update(func(s *State) { s.Active = false }) }

// Done implements [runtime.Guest].
func (g *Guest) Done() <-chan struct{} { return g.life.Done() }

// Exit implements [runtime.Guest].
func (g *Guest) Exit() runtime.Exit {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.exit
}

// Stop implements [runtime.Guest].
func (g *Guest) Stop() {
	g.update(func(s *State) { s.Stopped = true })
	g.end()
}
