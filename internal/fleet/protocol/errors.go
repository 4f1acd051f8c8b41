package protocol

import (
	"context"
	"errors"
	"slices"
	"syscall"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/bundle"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/ingress"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// ErrUnreachable is matched by a failure to reach the other side at all, before anything was done.
// It does not cross in an [Error], since a side that has answered was reached.
var ErrUnreachable = errors.New("the other machine cannot be reached")

// sentinels are the errors that keep their identity. Other releases read these names, so never change one.
var sentinels = []struct {
	name string
	err  error
}{
	{"terminated", engine.ErrTerminated},
	{"not-running", engine.ErrNotRunning},
	{"interrupted", engine.ErrInterrupted},
	{"capacity", engine.ErrCapacity},
	{"closed", engine.ErrClosed},
	{"moved", engine.ErrMoved},
	{"resumed", engine.ErrResumed},
	{"retired", engine.ErrRetired},
	{"no-snapshots", engine.ErrNoSnapshots},
	{"would-pause", engine.ErrWouldPause},
	{"guest-cut", runtime.ErrCut},
	{"port-refused", runtime.ErrRefused},
	{"snapshot-damaged", runtime.ErrDamaged},
	{"guest-lost", runtime.ErrLost},
	{"port-cut", ingress.ErrCut},
	{"no-space", syscall.ENOSPC},
	{"broken-pipe", syscall.EPIPE},
	{"connection-reset", syscall.ECONNRESET},
	{"canceled", context.Canceled},
	{"deadline-exceeded", context.DeadlineExceeded},
	{"bundle-damaged", bundle.ErrDamaged},
}

// kindNames are as fixed as the names of sentinels.
var kindNames = map[fault.Kind]string{
	fault.Invalid:     "invalid",
	fault.Denied:      "denied",
	fault.NotFound:    "not-found",
	fault.Conflict:    "conflict",
	fault.Unavailable: "unavailable",
	fault.Throttled:   "throttled",
	fault.OverQuota:   "over-quota",
}

// Error carries an error between a worker and a gateway. It keeps the text, and all that callers test for.
type Error struct {
	Text string `json:"text"`
	// Matches names the sentinels. A name from a newer release is ignored.
	Matches []string       `json:"matches,omitempty"`
	Fault   *faultError    `json:"fault,omitempty"`
	Guest   *guest.Failure `json:"guest,omitempty"`
	Ended   *endedError    `json:"ended,omitempty"`
	Build   *buildFailure  `json:"build,omitempty"`
}

type faultError struct {
	Kind    string  `json:"kind"`
	Name    string  `json:"name,omitempty"`
	Message string  `json:"message"`
	Cause   *string `json:"cause,omitempty"`
}

type endedError struct {
	Reason  string `json:"reason"`
	MidCall bool   `json:"midCall,omitempty"`
}

// buildFailure adds the Detail, which a [catalog.Failure] leaves out of its own JSON.
type buildFailure struct {
	Failure catalog.Failure `json:"failure"`
	Detail  string          `json:"detail,omitempty"`
}

// ErrorOf returns nil for nil.
func ErrorOf(err error) *Error {
	if err == nil {
		return nil
	}
	e := &Error{Text: err.Error()}
	for _, sentinel := range sentinels {
		if errors.Is(err, sentinel.err) {
			e.Matches = append(e.Matches, sentinel.name)
		}
	}
	if refusal, ok := errors.AsType[*fault.Error](err); ok {
		e.Fault = &faultError{Kind: kindNames[refusal.Kind], Name: refusal.Name, Message: refusal.Message}
		if refusal.Cause != nil {
			e.Fault.Cause = new(refusal.Cause.Error())
		}
	}
	e.Guest, _ = errors.AsType[*guest.Failure](err)
	if ended, ok := errors.AsType[*engine.EndedError](err); ok {
		e.Ended = &endedError{ended.Reason, ended.MidCall}
	}
	if failure, ok := errors.AsType[*catalog.Failure](err); ok {
		e.Build = &buildFailure{*failure, failure.Detail}
	}
	return e
}

// Err returns nil for nil.
func (e *Error) Err() error {
	if e == nil {
		return nil
	}
	err := &remoteError{text: e.Text}
	if refusal := e.Fault.restore(); refusal != nil { // first, since engine.ErrClosed is a refusal too
		err.matches = append(err.matches, refusal)
	}
	if e.Guest != nil {
		err.matches = append(err.matches, new(*e.Guest))
	}
	if e.Ended != nil {
		err.matches = append(err.matches, &engine.EndedError{Reason: e.Ended.Reason, MidCall: e.Ended.MidCall})
	}
	if e.Build != nil {
		failure := e.Build.Failure
		failure.Detail = e.Build.Detail
		err.matches = append(err.matches, &failure)
	}
	for _, sentinel := range sentinels {
		if slices.Contains(e.Matches, sentinel.name) {
			err.matches = append(err.matches, sentinel.err)
		}
	}
	return err
}

// restore returns nil for a kind that this release lacks, which leaves an internal error.
func (f *faultError) restore() *fault.Error {
	for kind, name := range kindNames {
		if f == nil || f.Kind != name {
			continue
		}
		refusal := &fault.Error{Kind: kind, Name: f.Name, Message: f.Message}
		if f.Cause != nil {
			refusal.Cause = errors.New(*f.Cause)
		}
		return refusal
	}
	return nil
}

type remoteError struct {
	text    string
	matches []error
}

func (e *remoteError) Error() string   { return e.text }
func (e *remoteError) Unwrap() []error { return e.matches }
