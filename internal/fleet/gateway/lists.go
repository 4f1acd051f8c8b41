package gateway

import (
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/rows"
	"github.com/sandpit/sandpit/internal/util/paging"
)

const (
	// maxSelected bounds a list that is not paged. It is as many as one `serve` can have.
	maxSelected = engine.MaxMicroVMs + engine.KeptTerminated
	selectBatch = 2000
	// Lists may ask listMeasures workers a second for the sizes of their guests.
	listMeasures, listMeasureBurst = 5, 20
)

// rowKey is a MicroVM's row at one revision.
type rowKey struct {
	id       string
	revision int64
}

// Select keeps its MicroVMs apart from those of other calls, so that it does not push the busy ones out of their cache.
func (g *Gateway) Select(selection control.Selection) (kept []*engine.Handle, _ error) {
	wanted, read := maxSelected, g.readLong
	if selection.Page.Size > 0 {
		wanted = selection.Page.Size + 1
	} else {
		selection.Page = paging.Request{}
	}
	if wanted < selectBatch {
		read = g.readShort
	}
	for refused := 0; ; {
		selection.Page.Size = min(wanted-len(kept)+4*refused, selectBatch) // the more that Keep has refused, the more it will
		found, next, err := read(selection)
		if err != nil {
			return nil, err
		}
		for _, vm := range found {
			if !selection.Keep(vm.handle) {
				refused++
			} else if kept = append(kept, vm.handle); len(kept) == wanted {
				return kept, nil
			}
		}
		if selection.Page.After = next; next == nil {
			return kept, nil
		}
	}
}

// readShort returns one batch, and the position that the next comes after, if there may be one.
func (g *Gateway) readShort(selection control.Selection) (found []*microVM, next *string, _ error) {
	batch, err := g.microVMs.Select(g.ctx, selection)
	for _, row := range batch {
		vm, _ := g.newListed(row)
		found = append(found, vm)
	}
	if len(batch) == selection.Page.Size {
		last := batch[len(batch)-1]
		next = new(paging.Position(last.StartedAt, last.ID))
	}
	return found, next, err
}

// readLong is readShort that reads only the rows that have changed, since a dashboard asks for thousands every second.
func (g *Gateway) readLong(selection control.Selection) (found []*microVM, next *string, _ error) {
	stamps, err := g.microVMs.SelectStamps(g.ctx, selection)
	if err != nil {
		return nil, nil, err
	}
	byID := make(map[string]*microVM, len(stamps))
	var lacking []string
	for _, stamp := range stamps {
		if byID[stamp.ID], _ = g.listed.get(rowKey{stamp.ID, stamp.Revision}); byID[stamp.ID] == nil {
			lacking = append(lacking, stamp.ID)
		}
	}
	if len(lacking) > 0 {
		changed, err := g.microVMs.GetAll(g.ctx, lacking)
		if err != nil {
			return nil, nil, err
		}
		for _, row := range changed {
			vm, isWhole := g.newListed(row)
			if byID[row.ID] = vm; isWhole {
				g.listed.add(rowKey{row.ID, row.Revision}, vm)
			}
		}
	}
	for _, stamp := range stamps {
		if vm := byID[stamp.ID]; vm != nil { // or it has been removed since
			found = append(found, vm)
		}
	}
	if len(stamps) == selection.Page.Size {
		next = &stamps[len(stamps)-1].Position
	}
	return found, next, nil
}

func (g *Gateway) newListed(row rows.Row) (_ *microVM, isWhole bool) {
	vm, isWhole := g.newMicroVM(row)
	vm.isListed = true
	return vm, isWhole
}
