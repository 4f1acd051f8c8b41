package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandpit/sandpit/internal/guest"
)

// launchError is a setting of a launch that its guest cannot honour. Another guest would do no better.
type launchError struct{ message string }

func (e *launchError) Error() string { return e.message }

// prepareGuest gives a guest the settings of its launch, before its first hook. It does nothing for a resume.
func (vm *MicroVM) prepareGuest(from source) error {
	if !from.owesRun {
		return nil
	}
	// A copy must be told even that there is nothing, since it has its parent's settings.
	return vm.applyLaunch(from.kind == fromSnapshot || vm.Version.Copied)
}

func (vm *MicroVM) applyLaunch(evenIfEmpty bool) error {
	launch, own := guest.Launch{OutliveApp: vm.outlivesApp()}, vm.Private().Egress
	if !own.IsZero() && !vm.engine.HasSnapshots() { // a runtime without them has no gateway either
		return &launchError{"this runtime cannot enforce a launch's egress rules; use --runtime gvisor or --runtime vm"}
	}
	if len(own.Secrets) > 0 {
		authority := vm.engine.options.Egress(vm.Version.Image, vm).Authority
		if authority == nil {
			return &launchError{"the launch's secrets cannot be set; the server's log says why"}
		}
		launch.Root = authority.LaunchRootPEM()
	}
	if !evenIfEmpty && launch == (guest.Launch{}) {
		return nil
	}
	err := withTimeout(vm.runCtx, controlTimeout, func(ctx context.Context) error { return vm.guest.ApplyLaunch(ctx, launch) })
	if failure, refused := errors.AsType[*guest.Failure](err); refused && failure.Missing == guest.MissingFeature {
		return &launchError{failure.Message}
	} else if refused {
		return &launchError{fmt.Sprintf("its init refused the launch's settings: %.300q", failure.Message)}
	}
	return err
}
