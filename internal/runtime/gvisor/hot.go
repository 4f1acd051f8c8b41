//go:build linux

package gvisor

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/runtime/gvisor/sentry/abi"
	"github.com/sandpit/sandpit/internal/runtime/layers"
)

const (
	// The first hotReports clones of a family say what they wrote to within hotDelay of their launch.
	hotReports, hotDelay = 4, time.Second
	// maxFamilies bounds the table, which is emptied when it is full.
	maxFamilies = 1 << 12
)

// hotTable remembers where clones write first, so that later ones copy those blocks before they run.
// Otherwise Python's first reply takes four times as long, in page faults. The zero value is ready for concurrent use.
type hotTable struct {
	mu       sync.Mutex
	families map[layers.Layer]*hotFamily
}

// hotFamily is for the snapshots that have most of their memory in the same layer. They have the same pages in the same places.
type hotFamily struct {
	mu      sync.Mutex
	blocks  []uint64
	reports int
}

// familyOf returns nil for an empty chain.
func (t *hotTable) familyOf(index layers.Index) *hotFamily {
	if len(index.Layers) == 0 {
		return nil
	}
	sizes := index.BytesByLayer(layers.Memory)
	largest := index.Layers[slices.Index(sizes, slices.Max(sizes))]
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.families == nil || len(t.families) >= maxFamilies {
		t.families = map[layers.Layer]*hotFamily{}
	}
	if t.families[largest] == nil {
		t.families[largest] = &hotFamily{}
	}
	return t.families[largest]
}

// known returns the blocks so far, and whether more reports are wanted.
func (f *hotFamily) known() (blocks []uint64, wantsMore bool) {
	if f == nil {
		return nil, false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.blocks), f.reports < hotReports
}

func (f *hotFamily) add(reported []uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.reports++
	for _, block := range reported {
		if len(f.blocks) < abi.MaxHotBlocks && block < layers.DiskStart/abi.HotBlockBytes && !slices.Contains(f.blocks, block) {
			f.blocks = append(f.blocks, block)
		}
	}
}

// reportHot tells its family what a running guest has written to. Only the first call does anything.
func (g *Guest) reportHot() {
	family := g.family.Swap(nil)
	if _, wanted := family.known(); !wanted {
		return
	}
	warmUp(context.Background(), func(ctx context.Context) error {
		blocks, err := g.sentry.HotBlocks(ctx)
		if err == nil {
			family.add(blocks)
		}
		return err
	})
}
