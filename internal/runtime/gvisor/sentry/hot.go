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

// hotBlocks are the first blocks of memory that this guest copied to write to them.
type hotBlocks struct {
	mu     sync.Mutex
	blocks []uint64
}

func (h *hotBlocks) note(file *pgalloc.MemoryFile, copied memmap.FileRange) {
	if file.IsDiskBacked() || copied.Length() > abi.HotBlockBytes { // long copies are quick for their size
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, block := range []uint64{copied.Start / abi.HotBlockBytes, (copied.End - 1) / abi.HotBlockBytes} {
		if len(h.blocks) < abi.MaxHotBlocks && !slices.Contains(h.blocks, block) {
			h.blocks = append(h.blocks, block)
		}
	}
}

func (h *hotBlocks) send(host stream) {
	defer host.Close()
	h.mu.Lock()
	list, _ := json.Marshal(h.blocks) // numbers cannot fail
	h.mu.Unlock()
	_, _ = host.Write(append([]byte{abi.OK}, list...)) // the host may have given up
}

// copyHot copies the blocks that earlier clones wrote to.
func copyHot(memory *pgalloc.MemoryFile, blocks []uint64) error {
	for _, block := range blocks {
		if err := memory.UnshareExactly(memmap.FileRange{Start: block * abi.HotBlockBytes, End: (block + 1) * abi.HotBlockBytes}); err != nil {
			return err
		}
	}
	return nil
}
