//go:build linux

package gvisor

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandpit/sandpit/internal/runtime/gvisor/runsc"
	"github.com/sandpit/sandpit/internal/runtime/gvisor/sentry/abi"
	"github.com/sandpit/sandpit/internal/runtime/layers"
)

const (
	// The first maxReporters clones of a family say where they wrote: reportDelay after their launch, and after their first connections.
	maxReporters, maxReports, reportDelay = 16, 4, 250 * time.Millisecond
	// Until one has, they copy all of their memory if it is no more than copyAllBytes.
	copyAllBytes = 96 << 20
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
	mu        sync.Mutex
	blocks    []uint64
	reporters int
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

// toCopy returns the blocks that a new clone should copy.
func (f *hotFamily) toCopy(index layers.Index) []uint64 {
	if f == nil {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.blocks) == 0 && f.reporters < maxReporters {
		return allBlocks(index)
	}
	return slices.Clone(f.blocks)
}

// enlist returns the family if a new clone should report to it, and otherwise nil.
func (f *hotFamily) enlist() *hotFamily {
	if f == nil {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.reporters == maxReporters {
		return nil
	}
	f.reporters++
	return f
}

// allBlocks returns nil if there are too many.
func allBlocks(index layers.Index) (blocks []uint64) {
	var next uint64
	for e := range index.Within(layers.Memory) {
		for next = max(next, e.Start/abi.HotBlockBytes); next*abi.HotBlockBytes < e.End; next++ {
			if blocks = append(blocks, next); len(blocks) > copyAllBytes/abi.HotBlockBytes {
				return nil
			}
		}
	}
	return blocks
}

func (f *hotFamily) add(reported []uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, block := range reported {
		if len(f.blocks) < abi.MaxHotBlocks && block < layers.DiskStart/abi.HotBlockBytes && !slices.Contains(f.blocks, block) {
			f.blocks = append(f.blocks, block)
		}
	}
}

// hotReporter tells a family where one of its clones has written. With no family it does nothing.
type hotReporter struct {
	family       *hotFamily
	sentry       *runsc.Sentry
	planned, due atomic.Int32
	// copiedBytes is the size of the blocks that the guest copied before it ran.
	copiedBytes uint64
}

// reportSoon is called when the guest is about to do some work.
func (h *hotReporter) reportSoon() {
	if h.family == nil || h.planned.Load() >= maxReports {
		return
	}
	h.planned.Add(1)
	h.due.Add(1)
	time.AfterFunc(reportDelay, func() {
		h.flush()
		h.due.Add(-1)
	})
}

// flush reports now if a report is due, since the guest is about to stop.
func (h *hotReporter) flush() {
	if h.due.Load() == 0 {
		return
	}
	warmUp(context.Background(), func(ctx context.Context) error {
		blocks, err := h.sentry.HotBlocks(ctx)
		h.family.add(blocks)
		return err
	})
}
