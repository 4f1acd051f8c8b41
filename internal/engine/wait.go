package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// EndedError is a MicroVM that ended before or during a call. It matches [ErrTerminated].
type EndedError struct {
	Reason string
	// MidCall says that the call had reached the guest.
	MidCall bool
}

func (e *EndedError) Error() string { return ErrTerminated.Error() + ": " + e.Reason }
func (e *EndedError) Unwrap() error { return ErrTerminated }

// waitPolicy says what awaitRunning does about a MicroVM that is not running. Every policy waits
// through a start or a copy, and fails if the MicroVM ends or the engine detaches.
type waitPolicy struct {
	// resume resumes a suspended MicroVM, if its idle policy allows.
	resume bool
	// outlastSuspend waits for someone else to resume it, where other policies fail with ErrNotRunning.
	outlastSuspend bool
	// failEarly fails as soon as a suspend begins, unless a resume will follow. AWS's endpoint does so.
	failEarly bool
	// inFlight is for a request that BeginRequest has let in. It can reach the guest until drainTraffic has finished.
	inFlight bool
}

// awaitRunning returns the running guest, and a channel that is closed before its connections are next cut.
func (vm *MicroVM) awaitRunning(ctx context.Context, policy waitPolicy) (runtime.Guest, <-chan struct{}, error) {
	mayResume := policy.resume && vm.AutoResumes()
	for sawResume := false; ; {
		cur := vm.current()
		state := cur.state
		switch {
		case cur.leaving:
			return nil, nil, ErrMoved
		case state.isEnding():
			return nil, nil, &EndedError{Reason: cur.ending.reason}
		case vm.engine.detaching.Err() != nil:
			return nil, nil, ErrClosed
		case cur.isOpen(), policy.inFlight && cur.guest != nil && !cur.cutOff && (state == Running || state == Suspending):
			return cur.guest, cur.changed, nil
		case cur.moving:
		case state == Pending:
			sawResume = true
		case state == Suspended && mayResume && (!sawResume || cur.resumeFailure == ""): // a resume that has failed is not tried again
			err := vm.requestResume(ByTraffic)
			if err != nil && !errors.Is(err, ErrTerminated) && !policy.outlastSuspend {
				return nil, nil, fmt.Errorf("it could not be resumed: %w", err)
			}
			sawResume = true
		case policy.outlastSuspend:
		case cur.unreachable != "":
			return nil, nil, fault.Unavailable.Errorf("%s", cur.unreachable)
		case state == Suspended, state == Suspending && policy.failEarly && !mayResume && cur.queued != Pending:
			return nil, nil, ErrNotRunning
		}
		select {
		case <-cur.changed:
		case <-vm.engine.detaching.Done():
		case <-ctx.Done():
			return nil, nil, context.Cause(ctx)
		}
	}
}

// Await returns the MicroVM's status once its state is a wanted one. It never resumes it.
func (vm *MicroVM) Await(ctx context.Context, wanted func(State) bool) (Status, error) {
	for {
		cur := vm.current()
		if cur.leaving && (cur.state.isEnding() || !wanted(cur.state)) {
			return Status{}, ErrMoved
		}
		if wanted(cur.state) {
			return cur.status(), nil
		}
		select {
		case <-cur.changed:
		case <-vm.engine.detaching.Done():
			return Status{}, ErrClosed
		case <-ctx.Done():
			return Status{}, context.Cause(ctx)
		}
	}
}

// isOpen reports whether a new request can be sent to the guest.
func (s shared) isOpen() bool { return s.state == Running && s.guest != nil && !s.copying }
