package guestcalls

import (
	"errors"
	"fmt"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/util/fault"
	"github.com/sandpit/sandpit/internal/util/termtext"
)

var missingNames = map[guest.Missing]string{
	guest.MissingProgram: wire.ProgramNotFound, guest.MissingPath: wire.PathNotFound, guest.MissingCommand: wire.CommandNotFound,
}

// Refusal turns a guest's own failure into a [*fault.Error], and returns any other error as it is.
func Refusal(err error) error {
	failure, ok := errors.AsType[*guest.Failure](err)
	if !ok {
		return err
	}
	message := termtext.Clean(fmt.Sprintf("%.5000s", failure.Message))
	if failure.Missing == guest.MissingFeature {
		return fault.Conflict.Named(wire.OldInit, "%s", message)
	}
	if name := missingNames[failure.Missing]; name != "" {
		return fault.NotFound.Named(name, "%s", message)
	}
	return fault.Invalid.Errorf("%s", message)
}

// Terminated is the error for a MicroVM that has ended. MidCall says that the call had reached it.
func Terminated(id, reason string, midCall bool) error {
	if midCall {
		return fault.Conflict.Named(wire.Terminated, "The MicroVM %s terminated during the call. Its reason: %s", id, reason)
	}
	return fault.Conflict.Named(wire.Terminated, "The MicroVM %s has terminated. Its reason: %s", id, reason)
}

// NotRunning is the error for a MicroVM that a call may not wake.
func NotRunning(id string) error {
	return fault.Conflict.Named(wire.NotRunning, "The MicroVM %s is suspended, and did not resume by itself. Resume it first.", id)
}
