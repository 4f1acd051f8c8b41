package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/tree"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// cutTimeout is how long a connection that was cut may wait for the change of state that explains it.
const cutTimeout = 5 * time.Second

// ErrInterrupted is a transfer that a suspend or a fork has cut.
var ErrInterrupted = errors.New("the MicroVM was suspended or copied during the transfer")

// EndedError is a MicroVM that ended before or during a call. It matches [ErrTerminated].
type EndedError struct {
	Reason string
	// MidCall says that the call had reached the guest.
	MidCall bool
}

func (e *EndedError) Error() string { return ErrTerminated.Error() + ": " + e.Reason }
func (e *EndedError) Unwrap() error { return ErrTerminated }

// manner says what a call does about a MicroVM that is not running.
type manner struct {
	// wakes resumes it, if its policy allows.
	wakes bool
	// waits waits for another to resume it, rather than fail with ErrNotRunning.
	waits bool
	// traffic fails as soon as a suspend begins, as on AWS, unless it may wake the MicroVM.
	traffic bool
	// admitted is for a request that was let in earlier. It can reach the guest until that is cut off.
	admitted bool
}

// reach returns the running guest, and a channel that is closed before its connections are next cut.
func (vm *MicroVM) reach(ctx context.Context, how manner) (runtime.Guest, <-chan struct{}, error) {
	mayWake := how.wakes && vm.Idle != nil && vm.Idle.AutoResume
	for sawResume := false; ; {
		vm.mu.Lock()
		state, p, g, changed, ending, unreachable := vm.stateLocked(), vm.progress, vm.guest, vm.changed, vm.ending, vm.unreachable
		open := vm.isOpenLocked() || how.admitted && g != nil && !vm.cutOff && (state == Running || state == Suspending)
		vm.mu.Unlock()

		switch {
		case ending != nil:
			return nil, nil, &EndedError{Reason: ending.reason}
		case vm.engine.parting.Err() != nil:
			return nil, nil, ErrClosed
		case open:
			return g, changed, nil
		case state == Pending:
			sawResume = true
		case state == Suspended && mayWake && (!sawResume || p.trouble == ""): // a resume that has failed is not tried again
			err := vm.wake(ByTraffic)
			if err != nil && !errors.Is(err, ErrTerminated) && !how.waits {
				return nil, nil, fmt.Errorf("it could not be resumed: %w", err)
			}
			sawResume = true
		case how.waits:
		case unreachable != "":
			return nil, nil, fault.Unavailable.Errorf("%s", unreachable)
		case state == Suspended, state == Suspending && how.traffic && !mayWake && p.queued != Pending:
			return nil, nil, ErrNotRunning
		}
		select {
		case <-changed:
		case <-vm.engine.parting.Done():
		case <-ctx.Done():
			return nil, nil, context.Cause(ctx)
		}
	}
}

func (vm *MicroVM) isOpenLocked() bool {
	return vm.stateLocked() == Running && vm.guest != nil && !vm.copying
}

// untilClosed returns a context that also ends with a channel.
func untilClosed(ctx context.Context, closed <-chan struct{}) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		select {
		case <-closed:
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

func midCall(err error) error {
	if ended, ok := errors.AsType[*EndedError](err); ok {
		ended.MidCall = true
	}
	return err
}

// ReadFiles is [runtime.Guest]'s. It wakes the MicroVM if its policy allows, and keeps it from going idle.
func (vm *MicroVM) ReadFiles(ctx context.Context, transfer guest.Transfer, path string, sink tree.Sink) error {
	return vm.transfer(ctx, func(ctx context.Context, g runtime.Guest) error { return g.ReadFiles(ctx, transfer, path, sink) })
}

// WriteFiles is the reverse of ReadFiles.
func (vm *MicroVM) WriteFiles(ctx context.Context, transfer guest.Transfer, path string, source tree.Source) error {
	return vm.transfer(ctx, func(ctx context.Context, g runtime.Guest) error { return g.WriteFiles(ctx, transfer, path, source) })
}

func (vm *MicroVM) transfer(ctx context.Context, move func(context.Context, runtime.Guest) error) error {
	defer vm.AwaitAnswer()()
	g, changed, err := vm.reach(ctx, manner{wakes: true})
	if err != nil {
		return err
	}
	steady, cancel := untilClosed(ctx, changed)
	defer cancel()
	if err = move(steady, g); !errors.Is(err, runtime.ErrCut) || bounded.Sleep(steady, cutTimeout) {
		return err
	}
	vm.mu.Lock()
	defer vm.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case vm.ending != nil:
		return &EndedError{Reason: vm.ending.reason, MidCall: true}
	default:
		return ErrInterrupted
	}
}
