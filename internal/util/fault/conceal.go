package fault

import (
	"errors"
	"syscall"
)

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
