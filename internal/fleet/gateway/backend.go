package gateway

import (
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/database"
	"github.com/sandpit/sandpit/internal/fleet/rows"
	"github.com/sandpit/sandpit/internal/util/fault"
)

var _ control.Backend = (*Gateway)(nil)

func (*Gateway) HasSnapshots() bool { return true }

// Get asks the MicroVM's worker too, whose reports come a little later.
func (g *Gateway) Get(id string) (*engine.Handle, error) {
	vm, err := g.read(g.ctx, id)
	if errors.Is(err, database.ErrDown) { // a running one can still be used
		if vm, _ = g.peek(g.ctx, id); vm != nil && (vm.describe(g.ctx) || vm.relocate(g.ctx)) {
			return vm.handle, nil
		}
		return nil, err
	}
	if vm == nil {
		return nil, err
	}
	vm.describe(g.ctx)
	return vm.handle, nil
}

func (g *Gateway) Peek(id string) (*engine.Handle, error) { return handleOf(g.peek(g.ctx, id)) }

func (g *Gateway) Named(ownerID, name string) (*engine.Handle, error) {
	vm, err := g.found(g.microVMs.Named(g.ctx, ownerID, name))
	if vm != nil {
		vm.describe(g.ctx)
	}
	return handleOf(vm, err)
}

func (g *Gateway) MadeBy(clientToken string, since time.Time) (handles []*engine.Handle, _ error) {
	made, err := g.microVMs.MadeBy(g.ctx, clientToken, since)
	for _, row := range made {
		if row, err = g.promise(row); err != nil {
			return nil, err
		}
		handles = append(handles, g.remember(row).handle)
	}
	return handles, err
}

// promise comes before a launch is acknowledged to a second call. The first may still be placing it, if its gateway has
// stalled and lost its turn, and must not withdraw it now.
func (g *Gateway) promise(row rows.Row) (rows.Row, error) {
	row, err := g.change(g.ctx, row, (*rows.Row).Promise)
	if errors.Is(err, rows.ErrNoRow) {
		err = fault.Unavailable.Errorf("Another call with the same client token has just failed. Repeat this one.")
	}
	return row, err
}

func (g *Gateway) Usage(ownerID string, saves []engine.Image, withDisk bool) (control.Usage, error) {
	usage, err := g.microVMs.Usage(g.ctx, ownerID)
	if err != nil || !withDisk {
		return usage, err
	}
	places, err := g.microVMs.Places(g.ctx, ownerID)
	if err != nil {
		return usage, err
	}
	var bundles []string
	for _, save := range saves {
		bundles = append(bundles, save.Bundle.ID)
	}
	held := map[string][]string{}
	for _, place := range places {
		if place.Worker != "" {
			held[place.Worker] = append(held[place.Worker], place.ID)
		} else {
			bundles = append(bundles, place.Snapshot)
		}
	}
	stored, err := g.bundles.SnapshotBytes(g.ctx, bundles)
	usage.DiskMiB = int((stored + g.unsavedBytes(held)) >> 20)
	return usage, err
}

// unsavedBytes takes MicroVMs by their worker. It leaves out those whose worker does not answer.
func (g *Gateway) unsavedBytes(held map[string][]string) int64 {
	var total atomic.Int64
	var asking sync.WaitGroup
	for worker, ids := range held {
		if m := g.members.view.Load().byID[worker]; m != nil {
			asking.Go(func() {
				uses, _ := m.measure(g.ctx)
				for _, id := range ids {
					total.Add(uses[id].UnsavedBytes)
				}
			})
		}
	}
	asking.Wait()
	return total.Load()
}

func (g *Gateway) Launch(version *engine.Version, launch engine.Launch) (*engine.Handle, error) {
	if g.db.IsDown() {
		return nil, database.ErrDown
	}
	row, isStored, refusal := g.place(g.newRow(engine.NewRecord(&version.Image, launch), &version.Image), false)
	if refusal != nil && isStored {
		// A row that is kept will be placed by a sweep, so the launch stands. After an error, it may have been removed.
		if removed, err := g.microVMs.Withdraw(g.ctx, row); !removed && (err == nil || row.Worker != "") {
			refusal = nil
		}
	}
	if refusal != nil {
		return nil, refusal
	}
	return g.remember(row).handle, nil
}

func (g *Gateway) newRow(record engine.Record, version *engine.Image) rows.Row {
	record.Endpoint = g.names.hostOf(record.ID)
	return rows.New(record, version)
}

func (g *Gateway) GuardResumes(guard func(*engine.Handle, func() error) error) { g.resumeGuard = guard }

func (g *Gateway) TakeTurn(key string) (end func(), err error) {
	if end, err = g.turns.Take(key); err != nil || !strings.HasPrefix(key, control.TenantTurn) {
		return end, err
	}
	if _, err := g.mirror.Refresh(g.ctx); err != nil {
		end()
		return nil, err
	}
	return end, nil
}
