package engine

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// State is a MicroVM's state, spelled as AWS does.
type State string

// A resume passes through Pending, as it does on AWS.
const (
	Pending     State = "PENDING"
	Running     State = "RUNNING"
	Suspending  State = "SUSPENDING"
	Suspended   State = "SUSPENDED"
	Terminating State = "TERMINATING"
	Terminated  State = "TERMINATED"
)

// transitions lists the states that each state may change to.
var transitions = map[State][]State{
	Pending: {
		Running,
		Suspending, // it has started, and a suspend was queued meanwhile
		Suspended,  // it could not be resumed
		Terminating,
	},
	Running: {Suspending, Terminating},
	Suspending: {
		Suspended,
		Pending, // it has been suspended, and a resume was queued meanwhile
		Running, // it could not be suspended
		Terminating,
	},
	Suspended:   {Pending, Terminating},
	Terminating: {Terminated},
}

// IsLive is false once a MicroVM has begun to terminate.
func (s State) IsLive() bool { return !s.isEnding() }

// IsSettled is false while a start, a suspend or a termination is under way.
func (s State) IsSettled() bool { return s == Running || s == Suspended || s == Terminated }

func (s State) isEnding() bool { return s == Terminating || s == Terminated }

// checkTransition allows what the table lists, and staying in the same state.
func checkTransition(from, to State) error {
	if from != to && !slices.Contains(transitions[from], to) {
		return fmt.Errorf("a MicroVM that is %s cannot become %s", from, to)
	}
	return nil
}

// transitionLocked is the only function that changes a MicroVM's state.
func (vm *MicroVM) transitionLocked(to State) error {
	if err := checkTransition(vm.state, to); err != nil || to == vm.state {
		return err
	}
	vm.state = to
	vm.notifyLocked()
	return nil
}

// Status is the part of a MicroVM that changes.
type Status struct {
	State State `json:"state"`
	// Reason says why it is Terminated or, before that, why it cannot run.
	Reason       string    `json:"reason"`
	TerminatedAt time.Time `json:"terminatedAt"`
}

// Failed reports whether it was terminated by a failure, or by its app's exit with a code other than 0.
func (s Status) Failed() bool { return s.State == Terminated && isFailure(s.Reason) }

func (vm *MicroVM) Status() Status { return vm.current().status() }

func (s shared) status() Status {
	switch s.state {
	case Terminated:
		return Status{s.state, s.ending.reason, s.terminatedAt}
	case Terminating:
		return Status{State: s.state}
	default:
		return Status{State: s.state, Reason: cmp.Or(s.unreachable, s.resumeFailure, s.appExit.reason())}
	}
}
