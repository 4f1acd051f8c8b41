// Package history is what callers, guests and a test saw of a fleet, and checks that against the fleet's promises.
// All of its times are by one machine's clock.
package history

import (
	"slices"
	"time"

	"github.com/sandpit/sandpit/e2e/fleet/ledger"
)

type Op string

const (
	Launch    Op = "launch"
	Fork      Op = "fork"
	Write     Op = "write"
	Suspend   Op = "suspend"
	Resume    Op = "resume"
	Extend    Op = "extend"
	Terminate Op = "terminate"
	Read      Op = "read"
)

// These are states, as the API has them.
const (
	Running     = "RUNNING"
	Suspended   = "SUSPENDED"
	Terminating = "TERMINATING"
	Terminated  = "TERMINATED"
)

// Call is one request. One that is not acknowledged may take effect at any time after it began, or never.
// The calls on one MicroVM do not overlap.
type Call struct {
	Op Op
	// ID is the MicroVM that it is about. That of a launch or a fork is from the reply.
	ID           string
	Began, Ended time.Time
	Acknowledged bool
	// Error is only for the reader of a failure.
	Error string

	// Token, Name and Parent are those of a launch or a fork.
	Token, Name, Parent string
	// Note is a write's. Wakes says that the write resumes a MicroVM which is suspended.
	Note  string
	Wakes bool
	// State is from the reply to a read, and Deadline from that to an extension.
	State    string
	Deadline time.Time
}

// Listed is a MicroVM as a gateway lists it, once all has healed and settled.
type Listed struct {
	// Token is the client token of its launch, and empty for a fork.
	ID, Token     string
	State, Reason string
	Deadline      time.Time
	// Renews says that a resume moves its deadline on.
	Renews bool
}

// Event is a moment at which the fleet gave a MicroVM to a worker or, with no ID, gave a worker up.
type Event struct {
	ID, Worker string
	At         time.Time
}

// Outage is a time for which the test kept a worker or, with no Worker, the database from some or all of the gateways.
type Outage struct {
	Worker       string
	Began, Ended time.Time
	// Crash says that the worker's process was killed, and that the next had its files.
	Crash bool
}

// History has each of its lists in the order that things began.
type History struct {
	Calls              []Call
	Chains             []ledger.Chain
	Placements, Losses []Event
	Outages            []Outage
	Final              []Listed
}

// Check returns a line for each promise that was broken.
func (h History) Check() []string {
	broken := slices.Concat(h.checkChains(), h.checkTokens(), h.checkNames(), h.checkMicroVMs())
	slices.Sort(broken)
	return slices.Compact(broken)
}

func (h History) callsOn(id string) []Call {
	return slices.DeleteFunc(slices.Clone(h.Calls), func(call Call) bool { return call.ID != id })
}

// placementAt returns the last one of a MicroVM up to that time, or the zero value.
func (h History) placementAt(id string, at time.Time) (last Event) {
	for _, placement := range h.Placements {
		if placement.ID == id && !placement.At.After(at) {
			last = placement
		}
	}
	return last
}
