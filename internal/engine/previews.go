package engine

import (
	"slices"
	"time"
)

// Preview is a link to one of a MicroVM's ports. The engine only stores it. Its JSON is a stored format,
// and is not sealed, so it holds no secret.
type Preview struct {
	ID        string    `json:"id"`
	Port      uint16    `json:"port"`
	CreatedAt time.Time `json:"createdAt"`
	ExpiresAt time.Time `json:"expiresAt"`
	// KeyID is the access key that made it, on a server that has keys.
	KeyID string `json:"keyId,omitempty"`
	// KeyRotations says which of that key's secrets did.
	KeyRotations int `json:"keyRotations,omitempty"`
}

// Previews returns a copy. A fork has none of its parent's.
func (vm *MicroVM) Previews() []Preview { return slices.Clone(vm.current().previews) }

// ChangePreviews stores what edit makes of a copy, and then lets that take effect. Edit must not call the MicroVM's methods.
func (vm *MicroVM) ChangePreviews(edit func([]Preview) ([]Preview, error)) error {
	return vm.storeThenApply(vm.engine.writer.untilStalled(), func(state State, p *progress) (_ State, err error) {
		if state.isEnding() {
			return state, ErrTerminated
		}
		p.previews, err = edit(slices.Clone(p.previews))
		return state, err
	})
}
