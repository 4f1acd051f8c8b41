package dashboard

import (
	"slices"

	"github.com/sandpit/sandpit/internal/engine"
)

// These bound a family. A MicroVM's own line of descent is listed beyond the last two.
const maxAncestors, maxListedForks, maxRelatives = 20, 10, 100

// relative is one row of a family tree.
type relative struct {
	ID     string       `json:"id"`
	Name   string       `json:"name,omitempty"`
	State  engine.State `json:"state"`
	Failed bool         `json:"failed,omitempty"`
	Depth  int          `json:"depth"`
	// Forks counts its own forks, listed or not.
	Forks int `json:"forks"`
}

// familyOf returns the tree of forks that a MicroVM is in, parents first. It has only those among visible, which are newest first.
func familyOf(vm *engine.Handle, visible []*engine.Handle) []relative {
	forks := map[string][]*engine.Handle{}
	for _, other := range slices.Backward(visible) {
		if other.Parent != "" {
			forks[other.Parent] = append(forks[other.Parent], other)
		}
	}
	line := []*engine.Handle{vm}
	for len(line) <= maxAncestors && line[0].Parent != "" {
		parent := slices.IndexFunc(visible, func(other *engine.Handle) bool { return other.ID == line[0].Parent })
		if parent < 0 {
			break
		}
		line = slices.Insert(line, 0, visible[parent])
	}

	var family []relative
	var list func(member *engine.Handle, depth int)
	list = func(member *engine.Handle, depth int) {
		status := member.Status()
		family = append(family, relative{member.ID, member.Name, status.State, status.Failed(), depth, len(forks[member.ID])})
		for i, fork := range forks[member.ID] {
			inLine := depth+1 < len(line) && fork.ID == line[depth+1].ID
			if inLine || i < maxListedForks && (len(family) < maxRelatives || member.ID == vm.ID) {
				list(fork, depth+1)
			}
		}
	}
	list(line[0], 0)
	return family
}
