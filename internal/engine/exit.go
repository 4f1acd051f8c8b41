package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fault"
)

var (
	errAppExited  = fmt.Errorf("%w: the app has exited", runtime.ErrRefused)
	errCopyExited = fault.Conflict.Errorf("The MicroVM cannot be copied, since its app has exited. Copy its files out with `sandpit cp`.")
)

// AppExit is the end of an app whose MicroVM is kept for [Launch.KeepAfterExit]. Its JSON is a stored format.
type AppExit struct {
	Code int `json:"code"`
	// KeptUntil is when the MicroVM is terminated, even if it is suspended by then.
	KeptUntil time.Time `json:"keptUntil"`
}

// AppExit returns nil unless the MicroVM has outlived its app.
func (vm *MicroVM) AppExit() *AppExit { return vm.current().appExit }

// reason is empty for nil.
func (e *AppExit) reason() string {
	if e == nil {
		return ""
	}
	return fmt.Sprintf("The app exited with code %d. Its files are kept until %s.", e.Code, e.KeptUntil.UTC().Format(time.RFC3339))
}

func (vm *MicroVM) outlivesApp() bool { return vm.KeepAfterExit > 0 }

// keepAfterExit waits for the app's exit, and ends the MicroVM when its time is up. It has a goroutine of its own.
func (vm *MicroVM) keepAfterExit() {
	for vm.AppExit() == nil {
		g, changed, err := vm.awaitRunning(vm.runCtx, waitPolicy{outlastSuspend: true})
		if err != nil {
			return
		}
		ctx, cancel := bounded.UntilClosed(vm.runCtx, changed)
		stop := context.AfterFunc(vm.engine.detaching, cancel)
		if vm.awaitAppExit(ctx, g) != nil {
			bounded.Sleep(ctx, retryInterval)
		}
		stop()
		cancel()
	}
	exit := vm.AppExit()
	if vm.sleep(time.Until(exit.KeptUntil)) == nil {
		vm.end(*endingForExit(runtime.Exit{Code: exit.Code}))
	}
}

// awaitAppExit returns nil once the guest has reported the exit, and that has been recorded.
func (vm *MicroVM) awaitAppExit(ctx context.Context, g runtime.Guest) error {
	conn, err := g.Commands(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	reply, err := conn.Do(ctx, guest.CommandRequest{Action: guest.AwaitApp})
	if err != nil {
		return err
	}
	if !reply.Status.Ended {
		return errors.New("the app has not exited")
	}
	// If this is not stored, the next engine learns it from the guest.
	vm.applyThenStore(func(state State, p *progress) (State, error) {
		if p.appExit == nil {
			p.appExit = &AppExit{reply.Status.ExitCode, time.Now().Add(vm.KeepAfterExit)}
		}
		return state, nil
	})
	return nil
}

// appJustExited reports whether an exit explains a hook that got no answer.
func (vm *MicroVM) appJustExited() bool {
	return vm.outlivesApp() && withTimeout(vm.runCtx, livenessTimeout, func(ctx context.Context) error { return vm.awaitAppExit(ctx, vm.guest) }) == nil
}
