package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sandpit/sandpit/internal/aws/imds"
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/fleet/rows"
	"github.com/sandpit/sandpit/internal/fleet/stream"
	"github.com/sandpit/sandpit/internal/runtime/command"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	// changeTimeout bounds a change that a caller waits for, which may come while the MicroVM is moving.
	changeTimeout = 30 * time.Second
	// A worker hears of activity at most once in touchInterval, and at least once in awakeInterval while a call lasts.
	// Both are far below the shortest idle time.
	touchInterval, awakeInterval = time.Second, 10 * time.Second
)

var errMoving = fault.Unavailable.Errorf("The MicroVM is on its way to a worker, and has not arrived yet. Try again later.")

// microVM is the [engine.Driver] of a MicroVM that is on a worker, or at rest.
type microVM struct {
	g      *Gateway
	handle *engine.Handle
	stream.Client
	// row is the newest that this gateway has seen.
	row       atomic.Pointer[rows.Row]
	role      func() imds.Source
	touchedAt atomic.Pointer[time.Time]
	// isListed marks one of many in a list.
	isListed bool
}

func (vm *microVM) current() *rows.Row { return vm.row.Load() }

func (vm *microVM) set(row rows.Row) {
	for {
		if known := vm.current(); !row.IsNewerThan(known) || vm.row.CompareAndSwap(known, &row) {
			break
		}
	}
	if row.Status.State == engine.Terminated {
		vm.g.ends.announce(row.ID)
	}
}

func (vm *microVM) reload(ctx context.Context) error {
	row, err := vm.g.microVMs.Get(ctx, vm.ID)
	if errors.Is(err, rows.ErrNoRow) { // it ended long ago
		row, err = *vm.current(), nil
		row.End(row.Status.Reason)
		row.Revision++
	}
	if err == nil {
		vm.set(row)
	}
	return err
}

// change reads the row first, since an edit that finds nothing to do is not repeated.
func (vm *microVM) change(ctx context.Context, edit func(*rows.Row) error) (rows.Row, error) {
	if err := vm.reload(ctx); err != nil {
		return rows.Row{}, err
	}
	row, err := vm.g.change(ctx, *vm.current(), edit)
	vm.set(row)
	return row, err
}

func (vm *microVM) Status() engine.Status      { return vm.current().Status }
func (vm *microVM) Deadline() time.Time        { return vm.current().CurrentDeadline() }
func (vm *microVM) AppExit() *engine.AppExit   { return vm.current().Progress.AppExit }
func (vm *microVM) Previews() []engine.Preview { return slices.Clone(vm.current().Previews) }

func (vm *microVM) ExpiresAt() time.Time {
	if row := vm.current(); row.Status.State == engine.Suspended {
		return row.Progress.ExpiresAt
	}
	return time.Time{}
}

func (vm *microVM) CurrentLaunch() engine.Launch {
	launch := vm.current().Launch
	if vm.g.Catalog.OpenLaunch(&launch) != nil { // it cannot be placed either
		launch.Private = engine.Private{Egress: rules.Rules{Restricted: true}}
	}
	return launch
}

func (vm *microVM) MemoryBytes() (int64, bool) {
	m := vm.g.members.view.Load().byID[vm.current().Worker]
	if m == nil {
		return 0, false
	}
	use := m.uses(vm.g.ctx, func() bool { return !vm.isListed || vm.g.listMeasures.Allow() })[vm.ID]
	return use.MemoryBytes, use.MemoryBytes > 0
}

// Samples has none from before the MicroVM's last suspend, since its worker keeps them.
func (vm *microVM) Samples(ctx context.Context, maxAge time.Duration) ([]engine.Sample, error) {
	answer, err := vm.act(ctx, protocol.Call{Action: protocol.Sample, MaxAge: maxAge}, func(*rows.Row) error { return engine.ErrNotRunning })
	if maxAge == 0 && (errors.Is(err, engine.ErrNotRunning) || errors.Is(err, engine.ErrTerminated)) {
		err = nil
	}
	return answer.Samples, err
}

func (vm *microVM) AfterDone(f func()) (stop func() bool) {
	stop = vm.g.ends.after(vm.ID, f)
	if vm.Status().State == engine.Terminated {
		vm.g.ends.announce(vm.ID)
	}
	return stop
}

// request is act for a change. It is refused while the database is down, although the worker could make it.
func (vm *microVM) request(call protocol.Call, atRest func(*rows.Row) error) error {
	ctx, cancel := context.WithTimeoutCause(vm.g.ctx, changeTimeout, errMoving)
	defer cancel()
	if err := vm.reload(ctx); err != nil {
		return err
	}
	_, err := vm.act(ctx, call, atRest)
	return err
}

// editAtRest returns what makes an edit to the row, unless the MicroVM has a worker by then.
func (vm *microVM) editAtRest(edit func(*rows.Row) error) func(*rows.Row) error {
	return func(row *rows.Row) error {
		next, err := vm.g.change(vm.g.ctx, *row, func(r *rows.Row) error {
			if r.Worker != "" || !r.Status.State.IsLive() {
				return errWait
			}
			return edit(r)
		})
		vm.set(next)
		return err
	}
}

func (vm *microVM) Suspend() error {
	if vm.Status().State == engine.Running {
		if err := vm.g.Health(); err != nil { // or it would stop serving, and never become suspended
			return err
		}
	}
	return vm.request(protocol.Call{Action: protocol.Suspend}, vm.editAtRest(func(r *rows.Row) error {
		if r.Snapshot == "" { // a launch, which has nothing to be suspended in yet
			return errWait
		}
		return r.StaySuspended()
	}))
}

func (vm *microVM) Resume() error {
	return vm.g.resumeGuard(vm.handle, func() error {
		return vm.request(protocol.Call{Action: protocol.Resume}, func(row *rows.Row) error { return vm.wake(row, false) })
	})
}

// wake places a MicroVM that is suspended. If no worker takes it, it stays so.
func (vm *microVM) wake(row *rows.Row, byTraffic bool) error {
	woken := false
	err := vm.editAtRest(func(r *rows.Row) error {
		err := r.Wake(byTraffic)
		woken = err == nil
		return err
	})(row)
	if err != nil || !woken {
		return err
	}
	placed, _, refusal := vm.g.place(*vm.current(), true)
	if vm.set(placed); refusal == nil {
		return nil
	}
	if undone, err := vm.change(vm.g.ctx, func(r *rows.Row) error { return r.GiveUp(reasonFor(refusal)) }); err == nil && undone.Worker != "" {
		return nil // another gateway has had more luck
	}
	return refusal
}

// Terminate is stored before the worker hears of it, so it holds even if the worker cannot be reached.
func (vm *microVM) Terminate() error {
	row, err := vm.change(vm.g.ctx, (*rows.Row).Terminate)
	if err != nil || row.Worker == "" {
		return err
	}
	row, _ = vm.g.settle(vm.g.ctx, row) // a sweep repeats it
	vm.set(row)
	return nil
}

// StoreEnd frees the name of a MicroVM whose worker alone knows that it is ending.
func (vm *microVM) StoreEnd() error {
	stored, err := vm.g.microVMs.Get(vm.g.ctx, vm.ID)
	if err == nil {
		_, err = vm.g.change(vm.g.ctx, stored, (*rows.Row).Terminate)
	}
	return err
}

func (vm *microVM) SetDeadline(deadline time.Time) error {
	return vm.request(protocol.Call{Action: protocol.SetDeadline, Deadline: deadline}, vm.editAtRest(func(r *rows.Row) error {
		r.SetDeadline(deadline)
		return nil
	}))
}

// ChangePreviews does not involve the worker, since gateways serve the links.
func (vm *microVM) ChangePreviews(edit func([]engine.Preview) ([]engine.Preview, error)) error {
	_, err := vm.change(vm.g.ctx, func(r *rows.Row) (err error) {
		if !r.Status.State.IsLive() {
			return engine.ErrTerminated
		}
		r.Previews, err = edit(slices.Clone(r.Previews))
		return err
	})
	return err
}

func (vm *microVM) ChangePrivate(_ context.Context, private engine.Private, sealed engine.Sealed) error {
	return vm.request(protocol.Call{Action: protocol.ChangePrivate, Private: private, Sealed: sealed}, vm.whenAtRest(stream.Wait{}))
}

func (vm *microVM) Admit(ctx context.Context) error {
	_, err := vm.act(ctx, protocol.Call{Action: protocol.Admit}, vm.whenAtRest(stream.Wait{Resume: true}))
	if err != nil && ctx.Err() == nil && !errors.Is(err, engine.ErrNotRunning) {
		return fmt.Errorf("%w: %w", engine.ErrNotRunning, err)
	}
	return err
}

func (vm *microVM) Touch() {
	if last := vm.touchedAt.Load(); (last == nil || time.Since(*last) > touchInterval) && vm.touchedAt.CompareAndSwap(last, new(time.Now())) {
		go func() {
			ctx, cancel := context.WithTimeout(vm.g.ctx, awakeInterval)
			defer cancel()
			_, _ = vm.act(ctx, protocol.Call{Action: protocol.Touch}, func(*rows.Row) error { return nil }) // at worst it goes idle early
		}()
	}
}

// Commands keeps the MicroVM awake from here, and not by a lease on the worker, which a dead gateway would never give back.
func (vm *microVM) Commands() command.Client {
	client := vm.Client.Commands()
	client.KeepAwake = func() (release func()) {
		ctx, stop := context.WithCancel(vm.g.ctx)
		if vm.handle.Idle != nil {
			go func() {
				for vm.Touch(); bounded.Sleep(ctx, awakeInterval); {
					vm.Touch()
				}
				vm.Touch()
			}()
		}
		return stop
	}
	return client
}
