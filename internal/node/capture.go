package node

import (
	"context"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

func (b zipBuilder) Capture(ctx context.Context, vm *engine.MicroVM, dir string) (catalog.Product, catalog.Sizes, error) {
	located, snapshot := Locate(catalog.Product{}, dir)
	image, err := vm.Save(ctx, snapshot.Dir, located.Disk)
	if err == nil {
		err = fsutil.SyncTree(dir) // here, so that the catalog is not held up by it
	}
	return catalog.Product{Image: image, Runtime: b.RuntimeVersion()}, SizesOf(dir), err
}
