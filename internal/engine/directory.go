package engine

import (
	"maps"
	"slices"
)

// Owner is whoever made a MicroVM or a save. It is zero where callers have no keys. Its JSON is a stored format.
type Owner struct {
	ID string `json:"id"`
	// Name is only for display.
	Name string `json:"name"`
	// Confined marks a tenant, who may have quotas.
	Confined bool `json:"confined,omitempty"`
}

// directory finds MicroVMs, ended ones too, at a cost that does not grow with their number. [Engine.mu] guards it.
type directory struct {
	// byName has the latest holder of each name.
	byName  map[ownedName]*MicroVM
	byOwner index[string]
	byLabel index[label]
	byToken index[string]
}

type (
	ownedName struct{ ownerID, name string }
	label     struct{ key, value string }

	index[Key comparable] map[Key]map[*MicroVM]struct{}
)

func (i index[Key]) add(key Key, vm *MicroVM) {
	if i[key] == nil {
		i[key] = map[*MicroVM]struct{}{}
	}
	i[key][vm] = struct{}{}
}

func (i index[Key]) remove(key Key, vm *MicroVM) {
	delete(i[key], vm)
	if len(i[key]) == 0 {
		delete(i, key)
	}
}

func newDirectory() directory {
	return directory{map[ownedName]*MicroVM{}, index[string]{}, index[label]{}, index[string]{}}
}

func (d directory) add(vm *MicroVM) {
	name := ownedName{vm.Owner.ID, vm.Name}
	// Records are adopted in the order of the clock, which may have been set back.
	if vm.Name != "" && (d.byName[name] == nil || vm.runCtx.Err() == nil) {
		d.byName[name] = vm
	}
	d.byOwner.add(vm.Owner.ID, vm)
	if vm.ClientToken != "" {
		d.byToken.add(vm.ClientToken, vm)
	}
	for key, value := range vm.Labels {
		d.byLabel.add(label{key, value}, vm)
	}
}

func (d directory) remove(vm *MicroVM) {
	if name := (ownedName{vm.Owner.ID, vm.Name}); d.byName[name] == vm {
		delete(d.byName, name)
	}
	d.byOwner.remove(vm.Owner.ID, vm)
	d.byToken.remove(vm.ClientToken, vm)
	for key, value := range vm.Labels {
		d.byLabel.remove(label{key, value}, vm)
	}
}

// Named returns the latest MicroVM to which an owner gave the name, which may have ended, or nil.
// The engine does not keep names unique: its caller does.
func (e *Engine) Named(ownerID, name string) *MicroVM {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.directory.byName[ownedName{ownerID, name}]
}

// WithClientToken returns the MicroVMs whose launch has it, in no order.
func (e *Engine) WithClientToken(clientToken string) []*MicroVM {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Collect(maps.Keys(e.directory.byToken[clientToken]))
}

// Selector matches the MicroVMs that have all that it sets.
type Selector struct {
	OwnerID string
	Labels  map[string]string
}

func (s Selector) matches(vm *MicroVM) bool {
	for key, value := range s.Labels {
		if has, found := vm.Labels[key]; !found || has != value {
			return false
		}
	}
	return s.OwnerID == "" || s.OwnerID == vm.Owner.ID
}

// Select is List for those that match. It looks only at those with the selector's rarest label or owner.
func (e *Engine) Select(selector Selector) []*MicroVM {
	if selector.OwnerID == "" && len(selector.Labels) == 0 {
		return e.List()
	}
	e.mu.Lock()
	var sets []map[*MicroVM]struct{}
	if selector.OwnerID != "" {
		sets = append(sets, e.directory.byOwner[selector.OwnerID])
	}
	for key, value := range selector.Labels {
		sets = append(sets, e.directory.byLabel[label{key, value}])
	}
	smallest := slices.MinFunc(sets, func(a, b map[*MicroVM]struct{}) int { return len(a) - len(b) })
	found := slices.Collect(maps.Keys(smallest))
	e.mu.Unlock()

	found = slices.DeleteFunc(found, func(vm *MicroVM) bool { return !selector.matches(vm) })
	slices.SortFunc(found, func(a, b *MicroVM) int { return b.StartedAt.Compare(a.StartedAt) })
	return found
}
