//go:build linux && patchedgvisor

package sentry

import (
	"encoding/json"
	"slices"
	"sync"

	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"

	"github.com/sandpit/sandpit/internal/runtime/gvisor/sentry/abi"
)

// hotBlocks finds the first blocks of memory that this guest wrote to.
type hotBlocks struct {
	mu      sync.Mutex
	written []uint64
	// ahead were copied before the guest ran. A write to one takes no fault, and is found by comparing.
	ahead []uint64
}

func rangeOf(block uint64) memmap.FileRange {
	return memmap.FileRange{Start: block * abi.HotBlockBytes, End: (block + 1) * abi.HotBlockBytes}
}

func (h *hotBlocks) copyAhead(memory *pgalloc.MemoryFile, blocks []uint64) error {
	if memory.HugepagesEnabled() { // each block could take a huge page, and a fault copies a whole one anyway
		return nil
	}
	h.ahead = blocks
	for _, block := range blocks {
		if err := memory.UnshareExactly(rangeOf(block)); err != nil {
			return err
		}
	}
	return nil
}

func (h *hotBlocks) noteCopy(file *pgalloc.MemoryFile, copied memmap.FileRange) {
	if !file.IsDiskBacked() && copied.Length() <= abi.HotBlockBytes { // long copies are quick for their size
		h.add(copied.Start / abi.HotBlockBytes)
		h.add((copied.End - 1) / abi.HotBlockBytes)
	}
}

func (h *hotBlocks) add(block uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.written) < abi.MaxHotBlocks && !slices.Contains(h.written, block) {
		h.written = append(h.written, block)
	}
}

func (h *hotBlocks) list() []uint64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.written)
}

func (h *hotBlocks) send(memory *pgalloc.MemoryFile, host stream) {
	defer host.Close()
	known := h.list()
	for _, block := range h.ahead {
		if !slices.Contains(known, block) && memory.DiffersFromLayers(rangeOf(block)) {
			h.add(block)
		}
	}
	list, _ := json.Marshal(h.list())                  // numbers cannot fail
	_, _ = host.Write(append([]byte{abi.OK}, list...)) // the host may have given up
}
