package fake

import (
	"context"
	"slices"

	"github.com/sandpit/sandpit/internal/runtime"
)

// Call names a method of the runtime, of a guest, or of a guest's connection for commands.
type Call string

// The calls that can be given a fault.
const (
	Start       Call = "Start"
	Restore     Call = "Restore"
	Adopt       Call = "Adopt"
	Discard     Call = "Discard"
	Activate    Call = "Activate"
	Dial        Call = "Dial"
	ApplyLaunch Call = "ApplyLaunch"
	Shell       Call = "Shell"
	Commands    Call = "Commands"
	Do          Call = "Do"
	ReadFiles   Call = "ReadFiles"
	WriteFiles  Call = "WriteFiles"
	Activity    Call = "Activity"
	Freeze      Call = "Freeze"
	Snapshot    Call = "Snapshot"
	Standby     Call = "Standby"
	Continue    Call = "Continue"
	Stop        Call = "Stop"
)

// Calls lists them all.
var Calls = []Call{Start, Restore, Adopt, Discard, Activate, Dial, ApplyLaunch, Shell, Commands, Do, ReadFiles, WriteFiles, Activity, Freeze, Snapshot, Standby, Continue, Stop}

// Fault is what goes wrong with one call. The zero value is nothing.
type Fault struct {
	// Err fails the call.
	Err error
	// Cut lets the call take effect, and then loses its reply. For Dial, the app gets the request and its answer is lost.
	Cut bool
	// Hang holds the call until its context ends, as a stopped process would.
	Hang bool
	// Block holds it even after that, as a frozen disk would.
	Block bool
}

// Inject decides the fault of each call from now on, and of those that are held. With nil there are none.
// The guest is nil for a call that makes one.
func (r *Runtime) Inject(decide func(Call, *Guest) Fault) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.decide = decide
	if r.injected != nil {
		close(r.injected)
		r.injected = nil
	}
}

// At gives every call of these kinds one fault.
func At(fault Fault, calls ...Call) func(Call, *Guest) Fault {
	return func(call Call, _ *Guest) Fault {
		if slices.Contains(calls, call) {
			return fault
		}
		return Fault{}
	}
}

// applyFault waits out any hang, and returns the call's error or says that it is to be cut.
func (r *Runtime) applyFault(ctx context.Context, call Call, g *Guest) (cut bool, err error) {
	for {
		r.mu.Lock()
		if r.injected == nil {
			r.injected = make(chan struct{})
		}
		decide, injected := r.decide, r.injected
		r.mu.Unlock()
		if decide == nil {
			return false, nil
		}
		switch fault := decide(call, g); {
		case fault.Block:
			<-injected
		case fault.Hang:
			select {
			case <-injected:
			case <-ctx.Done():
				return false, context.Cause(ctx)
			}
		default:
			return fault.Cut, fault.Err
		}
	}
}

// call does the work of a call, subject to its fault.
func (r *Runtime) call(ctx context.Context, call Call, g *Guest, work func() error) error {
	cut, err := r.applyFault(ctx, call, g)
	if err == nil {
		err = work()
	}
	if err == nil && cut {
		return runtime.ErrCut
	}
	return err
}
