package engine

import "time"

// Event is something that happened to a MicroVM.
type Event struct {
	Kind EventKind
	// Cause is set for EventSuspended, EventResumed and EventTerminated.
	Cause Cause
	// Failed is as in [Status.Failed], for EventTerminated.
	Failed bool
	// Took is how long a start, suspend or resume took, with its hooks.
	Took time.Duration
	// Err is what went wrong, if anything. It is a [*HookError] for a hook.
	Err error
	// Advice says what the user can do about Err. It may be empty.
	Advice string
}

// HookCall is one hook that was sent to a MicroVM.
type HookCall struct {
	Hook HookName
	Took time.Duration
	// Failure is nil for a success.
	Failure *HookError
}

// EventKind is also the word for an event in the dashboard's JSON.
type EventKind string

const (
	// EventLaunched comes first, before there is a guest.
	EventLaunched EventKind = "launched"
	// EventStarted follows a good run hook, or takes its place.
	EventStarted EventKind = "started"
	// EventSuspended comes when the snapshot has been written.
	EventSuspended EventKind = "suspended"
	// EventResumed follows a good resume hook, or takes its place.
	EventResumed EventKind = "resumed"
	// EventTrouble is a failure that did not itself end the MicroVM.
	EventTrouble EventKind = "trouble"
	// EventTerminated comes last.
	EventTerminated EventKind = "terminated"
)

// Cause is why a MicroVM changed its state.
type Cause int

const (
	// ByRequest is a call of the API.
	ByRequest Cause = iota
	// ByIdleness is the idle policy.
	ByIdleness
	// ByTraffic is a request at the endpoint.
	ByTraffic
	// ByLifetime is the limit on a MicroVM's age.
	ByLifetime
	// ByExit is the app's own exit.
	ByExit
	// ByFailure is a failed hook, or a fault of ours.
	ByFailure
	// ByShutdown is the engine's Close.
	ByShutdown
)
