package engine

import (
	"context"

	"github.com/sandpit/sandpit/internal/egress/rules"
)

// Private is the part of a launch that may hold secrets. It is stored sealed, and no reply has it. Its JSON is a stored format.
type Private struct {
	// Env holds KEY=value pairs, for commands, shells and the run hook.
	Env []string `json:"env,omitempty"`
	// Egress is the launch's own rules, which narrow the image's.
	Egress rules.Rules `json:"egress,omitzero"`
}

// IsZero reports whether there is nothing to seal.
func (p Private) IsZero() bool { return len(p.Env) == 0 && p.Egress.IsZero() }

// Sealed is a Private that has been encrypted. Its JSON is a stored format.
type Sealed struct {
	Data []byte `json:"data"`
	// Restricted says that its rules close something, which must stay closed if the key is lost.
	Restricted bool `json:"restricted,omitempty"`
}

// Private returns nothing once the MicroVM has ended.
func (vm *MicroVM) Private() Private { return vm.current().private }

// CurrentLaunch is its Launch with Private and Sealed, as they are now.
func (vm *MicroVM) CurrentLaunch() Launch {
	launch, cur := vm.Launch, vm.current()
	launch.Private, launch.Sealed = cur.private, cur.sealed
	return launch
}

// ChangePrivate replaces those of a running MicroVM, and cuts the connections that its old rules let out.
// If the guest cannot be told of new secrets, the rules have still changed.
func (vm *MicroVM) ChangePrivate(ctx context.Context, private Private, sealed Sealed) error {
	return vm.runJob(ctx, func() error {
		if vm.guest == nil {
			return ErrNotRunning
		}
		hadSecrets := len(vm.Private().Egress.Secrets) > 0
		// A write that was given up on could still take effect, and the gateway would not hear of it.
		err := vm.storeThenApply(vm.runCtx, func(state State, p *progress) (State, error) {
			if state.isEnding() {
				return state, ErrTerminated
			}
			p.private, p.sealed = private, sealed
			return state, nil
		})
		if err != nil {
			return err
		}
		vm.guest.savable.ChangeEgress(vm.engine.options.Egress(vm.Version.Image, vm))
		if !hadSecrets && len(private.Egress.Secrets) == 0 {
			return nil
		}
		return vm.applyLaunch(true)
	})
}
