package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/database"
	"github.com/sandpit/sandpit/internal/fleet/identity"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/fleet/rows"
	"github.com/sandpit/sandpit/internal/fleet/stream"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	// While a MicroVM is between workers, its row is read again after firstPause, and then after twice as long each time.
	firstPause, longestPause = 2 * time.Millisecond, 500 * time.Millisecond
	// unreachableTimeout is how long a call waits for a worker to come back, as it does after a crash.
	unreachableTimeout = 10 * time.Second
	// holdTimeout is how long a call waits for a MicroVM to get a worker.
	holdTimeout = 2 * time.Minute
	// awaitTimeout is longer than a worker holds a call that waits for the next state.
	awaitTimeout = 5 * time.Second
)

var (
	// errWait has follow look again.
	errWait        = errors.New("the MicroVM is not where the call needs it yet")
	errUnreachable = fault.Unavailable.Errorf("The MicroVM's worker cannot be reached for now. The MicroVM is kept as it is, unless the worker is lost.")
	errNoAnswer    = fault.Unavailable.Errorf("The MicroVM's worker did not answer, so the call may or may not have taken effect. Repeat it to be sure.")
)

// follow calls onWorker or atRest, whichever applies, until one of them has found the MicroVM. AtRest is given a row that has just
// been read. With patient, it waits out a worker or a database that cannot be reached.
func (vm *microVM) follow(ctx context.Context, patient bool, onWorker func(*member, *rows.Row) error, atRest func(*rows.Row) error) error {
	var troubleSince time.Time
	for pause, isFresh := time.Duration(0), false; ; pause = min(max(2*pause, firstPause), longestPause) {
		row, err := vm.current(), errWait
		switch {
		case !row.Status.State.IsLive():
			return &engine.EndedError{Reason: row.EndReason()}
		case row.Worker != "":
			err = protocol.ErrUnreachable
			if m, _ := vm.g.members.get(ctx, row.Worker); m != nil {
				err = onWorker(m, row)
			}
		case isFresh:
			err = atRest(row)
		}
		switch {
		case errors.Is(err, protocol.ErrUnreachable), errors.Is(err, engine.ErrClosed):
			troubleSince = cmp.Or(troubleSince, time.Now())
		case errors.Is(err, errWait), errors.Is(err, engine.ErrMoved):
			troubleSince = time.Time{}
		case !errors.Is(err, protocol.ErrNoAnswer):
			return err
		case errors.Is(ctx.Err(), context.Canceled): // the caller has gone
			return context.Cause(ctx)
		default:
			return errNoAnswer
		}
		if !patient && !troubleSince.IsZero() && time.Since(troubleSince) > unreachableTimeout {
			return errUnreachable
		}
		if vm.current() != row { // it has just been placed, or another call has had news
			pause = 0
		}
		if !bounded.Sleep(ctx, pause) || ctx.Err() != nil {
			return context.Cause(ctx)
		}
		err = vm.reload(ctx)
		if isFresh = err == nil; errors.Is(err, database.ErrDown) && vm.relocate(ctx) {
			continue
		}
		if err != nil && !patient && troubleSince.IsZero() {
			return err
		}
	}
}

// whenAtRest returns what does as the engine would with a MicroVM that is not running. It is for one call.
func (vm *microVM) whenAtRest(wait stream.Wait) func(*rows.Row) error {
	began, sawResume := time.Now(), false
	return func(row *rows.Row) error {
		switch {
		case !wait.OutlastSuspend && time.Since(began) > holdTimeout:
			return errMoving
		case row.WantsWorker():
			sawResume = true
		case wait.Resume && row.Launch.AutoResumes() && (!sawResume || row.Status.Reason == ""): // a resume that has failed is not tried again
			sawResume = true
			if err := vm.g.resumeGuard(vm.handle, func() error { return vm.wake(row, true) }); err != nil && !errors.Is(err, errWait) && !wait.OutlastSuspend {
				return fmt.Errorf("it could not be resumed: %w", err)
			}
		case !wait.OutlastSuspend:
			return engine.ErrNotRunning
		}
		return errWait
	}
}

// act makes a call on the MicroVM's worker.
func (vm *microVM) act(ctx context.Context, call protocol.Call, atRest func(*rows.Row) error) (answer protocol.Answer, err error) {
	err = vm.follow(ctx, false, func(m *member, row *rows.Row) (err error) {
		if answer, err = vm.ask(ctx, m, row, call); err != nil {
			return err
		}
		return answer.Error.Err()
	}, atRest)
	return answer, err
}

// ask makes one call, and takes the report that comes with the answer.
func (vm *microVM) ask(ctx context.Context, m *member, row *rows.Row, call protocol.Call) (protocol.Answer, error) {
	call.Tenure = row.Tenure()
	answer, err := ask(ctx, m, protocol.Act, call)
	switch {
	case err != nil:
		return answer, err
	case answer.Absent:
		return answer, engine.ErrMoved
	case answer.Report != nil:
		if known := vm.current(); known.Revision >= row.Revision {
			row = known
		}
		vm.set(vm.g.absorb(vm.g.ctx, *row, m.id, *answer.Report))
	}
	return answer, nil
}

// describe brings the row up to date from its worker, and reports whether that has it.
func (vm *microVM) describe(ctx context.Context) (answered bool) {
	row := vm.current()
	m := vm.g.members.view.Load().byID[row.Worker]
	if m == nil || m.isSuspect() {
		return false
	}
	limited, cancel := context.WithTimeout(ctx, quickTimeout)
	defer cancel()
	_, err := vm.ask(limited, m, row, protocol.Call{Action: protocol.Describe})
	if errors.Is(err, engine.ErrMoved) {
		_ = vm.reload(ctx) // the row that it has will do
	}
	return err == nil
}

func (vm *microVM) Await(ctx context.Context, wanted func(engine.State) bool) (engine.Status, error) {
	for pause := firstPause; ; {
		row := vm.current()
		if wanted(row.Status.State) {
			return row.Status, nil
		}
		if m := vm.g.members.view.Load().byID[row.Worker]; m != nil {
			limited, cancel := context.WithTimeout(ctx, awaitTimeout)
			_, _ = vm.ask(limited, m, row, protocol.Call{Action: protocol.Describe, Await: row.Status.State}) // the database has it in the end
			cancel()
		}
		if vm.Status().State != row.Status.State {
			pause = firstPause
			continue
		}
		if !bounded.Sleep(ctx, pause) {
			return engine.Status{}, context.Cause(ctx)
		}
		pause = min(2*pause, longestPause)
		_ = vm.reload(ctx) // it outlasts an outage
	}
}

// route is a [stream.Route].
func (vm *microVM) route(ctx context.Context, wait stream.Wait, call func(*http.Client, string) error) error {
	return vm.follow(ctx, wait.OutlastSuspend, func(m *member, _ *rows.Row) error {
		return call(m.traffic, "https://"+identity.WorkerHost(m.id)+protocol.StreamPath+vm.ID)
	}, vm.whenAtRest(wait))
}
