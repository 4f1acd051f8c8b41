package engine

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

// drainTimeout is how long a snapshot waits for the requests that are in flight.
const drainTimeout = 500 * time.Millisecond

// Touch counts as activity at the endpoint.
func (vm *MicroVM) Touch() {
	vm.lastActive.Store(int64(time.Since(vm.StartedAt)))
}

// AwaitAnswer keeps the MicroVM from going idle until answered is called, once.
func (vm *MicroVM) AwaitAnswer() (answered func()) {
	vm.awaiting.Add(1)
	return func() {
		vm.Touch()
		vm.awaiting.Add(-1)
	}
}

// BeginRequest lets a request in if the MicroVM can take it at once. A snapshot then waits a little for end, which may be called again.
func (vm *MicroVM) BeginRequest() (end func(), ok bool) {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	if !vm.isOpenLocked() {
		return nil, false
	}
	vm.requests++
	return sync.OnceFunc(func() {
		vm.mu.Lock()
		defer vm.mu.Unlock()
		vm.requests--
	}), true
}

// cutOffTraffic lets the requests that were let in be answered, since a snapshot would cut them. No new ones may be let in by now.
func (vm *MicroVM) cutOffTraffic() {
	inFlight := func() bool {
		vm.mu.Lock()
		defer vm.mu.Unlock()
		return vm.requests > 0
	}
	for deadline := time.Now().Add(drainTimeout); inFlight() && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	vm.update(func() { vm.cutOff = true })
}

// Admit holds traffic until the MicroVM runs, and wakes it if its policy allows.
func (vm *MicroVM) Admit(ctx context.Context) error {
	_, _, err := vm.reach(ctx, manner{wakes: true, traffic: true})
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("%w: %w", ErrNotRunning, err)
	}
	return err
}

// Dial connects a request to a port of the app. It holds it as Admit does.
func (vm *MicroVM) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	for {
		g, changed, err := vm.reach(ctx, manner{wakes: true, traffic: true, admitted: true})
		if err != nil {
			return nil, err
		}
		conn, err := g.Dial(ctx, port)
		if err != nil && ctx.Err() == nil && isClosed(changed) { // a snapshot came in between
			continue
		}
		stillStarting := vm.Version.MidStartup && time.Since(vm.StartedAt) < startupGrace
		if !errors.Is(err, runtime.ErrRefused) || !stillStarting || !bounded.Sleep(ctx, settleInterval) {
			return conn, err
		}
	}
}

// Shell admits a terminal, as Admit does.
func (vm *MicroVM) Shell(ctx context.Context) (runtime.Terminal, error) {
	g, _, err := vm.reach(ctx, manner{wakes: true, traffic: true})
	if err != nil {
		return nil, err
	}
	return g.Shell(ctx)
}
