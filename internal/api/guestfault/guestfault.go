// Package guestfault words the failures of a call into one of the engine's MicroVMs, for the API and the dashboard alike.
package guestfault

import (
	"errors"

	"github.com/sandpit/sandpit/internal/api/guestcalls"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// Of gives each way in which a call into a guest fails an error of its own.
func Of(vm *engine.Handle, err error) error {
	err = guestcalls.Refusal(err)
	switch ended, ok := errors.AsType[*engine.EndedError](err); {
	case ok:
		return guestcalls.Terminated(vm.ID, ended.Reason, ended.MidCall)
	case errors.Is(err, engine.ErrNotRunning):
		return guestcalls.NotRunning(vm.ID)
	case errors.Is(err, engine.ErrInterrupted):
		return fault.Conflict.Named(wire.Interrupted, "The MicroVM %s was suspended or forked during the transfer. Try again.", vm.ID)
	}
	return err
}
