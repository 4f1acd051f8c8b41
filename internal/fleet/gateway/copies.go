package gateway

import (
	"cmp"
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/fleet/rows"
	"github.com/sandpit/sandpit/internal/snapshot"
)

// forkPlacers is how many of a fork's copies are placed at a time.
const forkPlacers = 8

// copyOut returns a bundle with the MicroVM's memory and disk as they are now. A suspended one's is in the bucket already.
func (vm *microVM) copyOut(ctx context.Context) (snapshot string, owesResume bool, err error) {
	if err := vm.reload(ctx); err != nil {
		return "", false, err
	}
	if vm.current().Worker != "" {
		if err := vm.g.Health(); err != nil { // before it is paused
			return "", false, err
		}
	}
	answer, err := vm.act(ctx, protocol.Call{Action: protocol.Copy}, func(row *rows.Row) (err error) {
		if row.Snapshot == "" { // a launch that has no worker yet
			return errWait
		}
		snapshot = row.Snapshot
		owesResume, err = row.CheckCopy()
		return err
	})
	if err != nil || snapshot != "" {
		return snapshot, owesResume, err
	}
	if committed, err := vm.g.bundles.IsCommitted(ctx, answer.Snapshot); !committed {
		return "", false, cmp.Or(err, rows.ErrNoSnapshot)
	}
	return answer.Snapshot, answer.OwesResume, nil
}

// Save leaves the files alone, since the image's are a bundle.
func (vm *microVM) Save(ctx context.Context, _ snapshot.Image) (engine.Image, error) {
	copied, owesResume, err := vm.copyOut(ctx)
	if err != nil {
		return engine.Image{}, err
	}
	version, err := vm.g.versionOf(ctx, vm.current())
	if err != nil {
		return engine.Image{}, err
	}
	image := *version
	image.MidStartup, image.Copied, image.OwesResume = false, true, owesResume
	if image.Bundle.ID, err = vm.g.bundles.WithSnapshot(ctx, version.Bundle.ID, copied); err != nil {
		return engine.Image{}, err
	}
	image.Bundle.DiskBytes, image.Bundle.SnapshotBytes, err = vm.g.bundles.Sizes(ctx, image.Bundle.ID)
	return image, err
}

// Fork places each copy by itself, so they may be on any workers.
func (g *Gateway) Fork(ctx context.Context, handle *engine.Handle, fork engine.Fork) ([]*engine.Handle, error) {
	parent := handle.Driver.(*microVM)
	snapshot, owesResume, err := parent.copyOut(ctx)
	if err != nil {
		return nil, err
	}
	version, err := g.versionOf(ctx, parent.current())
	if err := cmp.Or(err, context.Cause(ctx)); err != nil { // a caller that has gone would never learn of them
		return nil, err
	}
	children := make([]rows.Row, fork.Count)
	for i := range children {
		child := g.newRow(engine.NewFork(version, fork.Launch, owesResume), version)
		child.Snapshot, child.Copy, child.LastWorker = snapshot, i, cmp.Or(parent.current().Worker, parent.current().LastWorker)
		if !fork.Suspended {
			_ = child.Wake(false) // it is suspended
		}
		children[i] = child
	}
	if err := g.microVMs.Insert(g.ctx, children...); err != nil {
		return nil, err
	}

	handles := make([]*engine.Handle, len(children))
	var placing errgroup.Group
	placing.SetLimit(forkPlacers)
	for i, child := range children {
		g.record(&child, engine.Event{Kind: engine.EventLaunched})
		placing.Go(func() (err error) {
			if child.WantsWorker() {
				child, _, err = g.place(child, true)
			}
			handles[i] = g.remember(child).handle
			return err
		})
	}
	if err := placing.Wait(); err != nil {
		return nil, errors.Join(err, g.discard(handles, fork.Launch.ClientToken))
	}
	return handles, nil
}

// discard ends the copies of a fork that has failed.
func (g *Gateway) discard(copies []*engine.Handle, clientToken string) error {
	for _, vm := range copies {
		if err := vm.Terminate(); err != nil {
			return err
		}
	}
	return g.microVMs.FreeToken(g.ctx, clientToken)
}
