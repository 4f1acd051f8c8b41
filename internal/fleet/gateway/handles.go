package gateway

import (
	"context"
	"errors"
	"sync"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/aws/imds"
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/database"
	"github.com/sandpit/sandpit/internal/fleet/rows"
	"github.com/sandpit/sandpit/internal/fleet/stream"
	"github.com/sandpit/sandpit/internal/util/fault"
)

func handleOf(vm *microVM, err error) (*engine.Handle, error) {
	if vm == nil {
		return nil, err
	}
	return vm.handle, err
}

// read returns nil for an unknown id.
func (g *Gateway) read(ctx context.Context, id string) (*microVM, error) {
	return g.found(g.microVMs.Get(ctx, id))
}

// found takes the result of a query for one row.
func (g *Gateway) found(row rows.Row, err error) (*microVM, error) {
	switch {
	case errors.Is(err, rows.ErrNoRow):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return g.remember(row), nil
}

// peek is read for a caller that needs only what never changes, or that finds out for itself where the MicroVM is now.
func (g *Gateway) peek(ctx context.Context, id string) (*microVM, error) {
	if vm, cached := g.handles.get(id); cached {
		return vm, nil
	}
	vm, err := g.read(ctx, id)
	if errors.Is(err, database.ErrDown) {
		if row := g.search(ctx, id, 0); row != nil {
			return g.remember(*row), nil
		}
	}
	return vm, err
}

// remember returns the MicroVM that this gateway's callers share.
func (g *Gateway) remember(row rows.Row) *microVM {
	vm, cached := g.handles.get(row.ID)
	if !cached {
		var isWhole bool
		if vm, isWhole = g.newMicroVM(row); isWhole {
			vm = g.handles.add(row.ID, vm)
		}
	}
	vm.set(row)
	return vm
}

// newMicroVM reports false if a version that it needs could not be read.
func (g *Gateway) newMicroVM(row rows.Row) (_ *microVM, isWhole bool) {
	version, err := g.versionOf(g.ctx, &row)
	if err != nil {
		version = &engine.Image{ARN: row.ImageARN, Name: arn.ImageName(row.ImageARN), Version: row.ImageVersion, Egress: rules.Rules{Restricted: true}}
	}
	launch := row.Launch
	launch.Private, launch.Sealed = engine.Private{}, engine.Sealed{}
	vm := &microVM{g: g}
	vm.row.Store(&row)
	vm.Client = stream.Client{ID: row.ID, Route: vm.route}
	vm.handle = &engine.Handle{Launch: &launch, ID: row.ID, Endpoint: row.Endpoint, StartedAt: row.StartedAt, Version: version, Driver: vm}
	vm.role = sync.OnceValue(func() imds.Source { return g.options.Role(launch.ExecutionRoleARN, vm.ID) })
	return vm, err == nil || row.Status.State == engine.Terminated
}

func (g *Gateway) versionOf(ctx context.Context, row *rows.Row) (*engine.Image, error) {
	if version, cached := g.versions.get(row.Version); cached {
		return version, nil
	}
	for isFresh := false; ; isFresh = true {
		version, err := g.Catalog.Loaded(row.ImageARN, row.ImageVersion)
		if err == nil && version.Bundle.ID == row.Version {
			return g.versions.add(row.Version, &version.Image), nil
		}
		if isFresh || row.Status.State == engine.Terminated {
			return nil, fault.Unavailable.Because(err, "Version %s of the MicroVM's image could not be read.", row.ImageVersion)
		}
		if _, err := g.mirror.Refresh(ctx); err != nil { // it may have just been saved, through another gateway
			return nil, err
		}
	}
}
