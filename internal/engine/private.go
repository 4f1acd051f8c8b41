package engine

import "github.com/sandpit/sandpit/internal/egress/rules"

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
