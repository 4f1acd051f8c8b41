// Package fake is a runtime whose guests are only values. It lets tests run the
// engine on a controlled clock, and make any call fail, hang or lose its reply.
package fake

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
)

// MemoryFile is the one file of a snapshot.
const MemoryFile = "memory"

const memoryFormat = "count %d\n"

// Runtime implements [runtime.Adopter]. Set its fields before using it.
type Runtime struct {
	// Answer gives the status for a request, by the last part of its path. It
	// may block until ctx ends. Nil answers 200 to everything.
	Answer func(ctx context.Context, g *Guest, name string) int
	// Activity is what every guest reports, given its age. Nil is an idle server on 8080.
	Activity func(age time.Duration) guest.Activity
	// Commands, if not nil, answers every request about commands, given the guest's age.
	Commands func(age time.Duration) guest.CommandReply
	// Delay is how long a restore or a snapshot takes.
	Delay time.Duration

	mu       sync.Mutex
	guests   []*Guest
	decide   func(Call, *Guest) Fault
	injected chan struct{} // closed by Inject
}

func (*Runtime) Version() string { return "fake" }

func (r *Runtime) Start(ctx context.Context, spec runtime.Spec) (runtime.Guest, error) {
	if err := r.call(ctx, Start, nil, ctx.Err); err != nil {
		return nil, err
	}
	return r.add(uuid.NewString(), spec, State{}), nil
}

func (r *Runtime) Restore(ctx context.Context, spec runtime.Spec, dir string) (runtime.Savable, error) {
	time.Sleep(r.Delay)
	var state State
	err := r.call(ctx, Restore, nil, func() error {
		path := filepath.Join(dir, MemoryFile)
		saved, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if len(saved) == 0 {
			return fmt.Errorf("%s is empty", path)
		}
		if _, err := fmt.Sscanf(string(saved), memoryFormat, &state.Count); err != nil {
			return fmt.Errorf("%w: %s has changed", runtime.ErrDamaged, path)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return r.add(uuid.NewString(), spec, state), nil
}

func (r *Runtime) add(id string, spec runtime.Spec, state State) *Guest {
	g := &Guest{appExited: make(chan struct{}), Spec: spec, id: id, runtime: r, createdAt: time.Now(), state: state}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	g.connections, g.cutConnections = context.WithCancel(g.ctx)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.guests = append(r.guests, g)
	return g
}

func (r *Runtime) Adopt(ctx context.Context, id string) (runtime.Savable, error) {
	g := r.find(id)
	if g == nil {
		return nil, runtime.ErrLost
	}
	if err := r.call(ctx, Adopt, g, g.thaw); err != nil {
		return nil, err
	}
	return g, nil
}

func (r *Runtime) Discard(id string) error {
	g := r.find(id)
	if g == nil {
		return nil
	}
	g.kill()
	_, err := r.applyFault(context.Background(), Discard, g)
	return err
}

func (r *Runtime) Cleanup(guests, _ []string) error {
	for _, g := range r.Alive() {
		if !slices.Contains(guests, g.id) {
			g.kill()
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

func (r *Runtime) find(id string) *Guest {
	for _, g := range r.Alive() {
		if g.id == id {
			return g
		}
	}
	return nil
}

// Clone returns the runtime that a new process would find if this one were killed now. It has no faults.
func (r *Runtime) Clone() *Runtime {
	clone := &Runtime{Answer: r.Answer, Activity: r.Activity, Commands: r.Commands, Delay: r.Delay}
	for _, g := range r.Alive() {
		state := g.State()
		state.Active = false
		clone.add(g.id, g.Spec, state)
	}
	return clone
}
