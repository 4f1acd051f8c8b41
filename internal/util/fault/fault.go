// Package fault defines the kinds of error with which the API refuses a call. It knows no wire format.
package fault

import (
	"errors"
	"fmt"
	"syscall"
)

type Kind int

const (
	// Invalid is input that breaks a rule.
	Invalid Kind = iota
	// Denied is a lack of permission.
	Denied
	// NotFound is a resource that does not exist.
	NotFound
	// Conflict is a resource that is in the wrong state.
	Conflict
	// Unavailable is a server failure whose message may be shown to the caller, so it must hold no host paths.
	Unavailable
	// Throttled is a call past a limit, which may be repeated later.
	Throttled
	// OverQuota is a call that would make the caller hold more than it may.
	OverQuota
)

// Error is a refusal. Its message is for the caller, in AWS's words where those are known.
type Error struct {
	Kind    Kind
	Message string
	// Name is set for an error of sandpit's own, in place of AWS's name for the kind.
	Name string
	// Cause, if set, is for the server's log. The caller is shown only Message.
	Cause error
}

// Error returns the message, followed by the cause if there is one.
func (e *Error) Error() string {
	if e.Cause == nil {
		return e.Message
	}
	return e.Message + ": " + e.Cause.Error()
}

func (e *Error) Unwrap() error { return e.Cause }

// Has reports whether err is a refusal of this kind.
func (k Kind) Has(err error) bool {
	refusal, ok := errors.AsType[*Error](err)
	return ok && refusal.Kind == k
}

// Errorf returns a refusal of this kind.
func (k Kind) Errorf(format string, args ...any) error {
	return &Error{Kind: k, Message: fmt.Sprintf(format, args...)}
}

// Named is Errorf for an error that only sandpit's own routes have.
func (k Kind) Named(name, format string, args ...any) error {
	return &Error{Kind: k, Message: fmt.Sprintf(format, args...), Name: name}
}

// Because is Errorf with a cause, which may be nil.
func (k Kind) Because(cause error, format string, args ...any) error {
	return &Error{Kind: k, Message: fmt.Sprintf(format, args...), Cause: cause}
}

// Conceal returns the message that an API caller gets for an internal error. The error itself may hold host paths, so it
// belongs only in the log, with the same request id.
func Conceal(err error, requestID string) string {
	message := "The server failed, and its log has the cause."
	if known, ok := errors.AsType[*Error](err); ok && known.Kind == Unavailable {
		message = known.Message
	} else if errors.Is(err, syscall.ENOSPC) {
		message = "The server's disk is full. Try again when its operator has made room."
	}
	return message + " (request id " + requestID + ")"
}
