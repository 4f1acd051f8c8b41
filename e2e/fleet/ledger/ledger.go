// Package ledger is the contract of an app whose memory proves its own past. Each hook and each write adds a [Step] with a
// random link, so two guests that go on from one snapshot can never agree again.
//
// It posts its [Chain] to $WITNESS/chain at every hook, and again until that has succeeded. It serves these on port 8080:
//
//	POST /write   adds a step whose note is the body, and replies with the chain
//	POST /call    calls $WITNESS/call, and replies 502 if it cannot
//	POST /beacon  makes that call again and again, from now on
//
// Given a path as its argument, it only prints "waiting", waits until that file exists, and prints its content.
package ledger

import "time"

// Package is the app's import path.
const Package = "github.com/sandpit/sandpit/e2e/fleet/ledger/app"

// Kind is the name of a hook, or Write.
type Kind string

const (
	Run     Kind = "run"
	Suspend Kind = "suspend"
	Resume  Kind = "resume"
	Write   Kind = "write"
)

type Step struct {
	Link string
	Kind Kind
	// ID is from the latest run hook. Note is that hook's payload, or a write's body.
	ID, Note string
	At       time.Time
	// OnDisk is what the app's file held before this step. Each step writes its Link there.
	OnDisk string
}

// Chain is all that is in one guest's memory, oldest first. A fork's begins with its parent's.
type Chain []Step

// Notes returns those of the steps of one kind.
func (c Chain) Notes(kind Kind) (notes []string) {
	for _, step := range c {
		if step.Kind == kind {
			notes = append(notes, step.Note)
		}
	}
	return notes
}
