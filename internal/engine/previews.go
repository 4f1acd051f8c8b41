package engine

import (
	"slices"
	"time"
)

// Preview is a link to one of a MicroVM's ports. The engine only stores it. Its JSON is a stored format.
type Preview struct {
	ID        string    `json:"id"`
	Port      uint16    `json:"port"`
	ExpiresAt time.Time `json:"expiresAt"`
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
