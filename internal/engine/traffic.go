package engine

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

// startupGrace is how long after its launch an app whose snapshot was taken
// in mid start-up may take to listen.
const startupGrace = 10 * time.Second

// drainTimeout is how long a snapshot waits for the requests that are in flight.
const drainTimeout = 500 * time.Millisecond

// BeginRequest lets a request in if the MicroVM can take it at once. A snapshot then waits a little for end, which may be called again.
func (vm *MicroVM) BeginRequest() (end func(), ok bool) {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	if !vm.isOpen() {
		return nil, false
	}
	vm.requests++
	return sync.OnceFunc(func() {
		vm.mu.Lock()
		defer vm.mu.Unlock()
		vm.requests--
	}), true
}

// drainTraffic lets the requests that were let in be answered, since a snapshot would cut them. No new ones may be let in by now.
func (vm *MicroVM) drainTraffic() {
	for deadline := time.Now().Add(drainTimeout); vm.current().requests > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	vm.update(func() { vm.cutOff = true })
}

// Admit holds traffic until the MicroVM runs, and resumes it if its policy allows.
func (vm *MicroVM) Admit(ctx context.Context) error {
	_, _, err := vm.awaitRunning(ctx, waitPolicy{resume: true, failEarly: true})
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("%w: %w", ErrNotRunning, err)
	}
	return err
}

// Dial connects a request to a port of the app. It waits as Admit does.
func (vm *MicroVM) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	for {
		g, changed, err := vm.awaitRunning(ctx, waitPolicy{resume: true, failEarly: true, inFlight: true})
		if err != nil {
			return nil, err
		}
		if vm.AppExit() != nil { // a command may listen on the app's port
			return nil, errAppExited
		}
		conn, err := g.Dial(ctx, port)
		if err != nil && ctx.Err() == nil && bounded.IsClosed(changed) { // a snapshot came in between
			continue
		}
		stillStarting := vm.Version.MidStartup && time.Since(vm.StartedAt) < startupGrace
		if !errors.Is(err, runtime.ErrRefused) || !stillStarting {
			return conn, err
		}
		if !bounded.Sleep(ctx, pollInterval) {
			return nil, err
		}
	}
}

// Shell opens a terminal, as root if user is empty. It waits as Admit does.
func (vm *MicroVM) Shell(ctx context.Context, user string) (runtime.Terminal, error) {
	g, _, err := vm.awaitRunning(ctx, waitPolicy{resume: true, failEarly: true})
	if err != nil {
		return nil, err
	}
	return g.Shell(ctx, guest.Shell{User: user, Env: vm.Private().Env})
}
