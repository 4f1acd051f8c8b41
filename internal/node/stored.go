package node

import (
	"fmt"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
)

func (b zipBuilder) Load(product catalog.Product, dir string) (*engine.Version, error) {
	if product.Runtime != b.RuntimeVersion() && b.Engine.HasSnapshots() {
		b.options.Reporter.Notice(fmt.Sprintf("Version %s of %s runs on the kernel and init of the sandpit that built it. Build it again to use this one's.",
			product.Image.Version, product.Image.Name))
	}
	image, snapshot := Locate(product, dir)
	// The operator may permit less by now. The gateway sees to that, so the version's MicroVMs need not end.
	if err := b.options.Network.Check(image.Egress); err != nil {
		b.options.Reporter.Warning(fmt.Sprintf("version %s of %s is refused some of the addresses in its rules: %v", image.Version, image.Name, err))
	}
	image, err := b.equip(image)
	if err != nil {
		return nil, err
	}
	return b.Engine.Load(image, snapshot, func() {}) // the catalog frees the files
}
