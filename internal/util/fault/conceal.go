package fault

import (
	"errors"
	"syscall"
)

// Conceal returns what a caller who is not the operator is told of a failure of the server's own.
// The error itself, which may hold host paths, belongs in the log with the same id.
func Conceal(err error, requestID string) string {
	message := "The server failed, and its log has the cause."
	if known, ok := errors.AsType[*Error](err); ok && known.Kind == Unavailable {
		message = known.Message
	} else if errors.Is(err, syscall.ENOSPC) {
		message = "The server's disk is full. Try again when its operator has made room."
	}
	return message + " (request id " + requestID + ")"
}
