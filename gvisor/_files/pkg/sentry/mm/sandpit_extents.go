package mm

import (
	"iter"

	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
)

// An Extent is a range of addresses that has been given a place in a file.
type Extent struct {
	Start hostarch.Addr
	File  memmap.File
	Range memmap.FileRange
	// Access is what the host may allow without a fault.
	Access hostarch.AccessType
}

// Extents holds the lock under which they may be mapped, until the loop ends.
func (mm *MemoryManager) Extents() iter.Seq[Extent] {
	return func(yield func(Extent) bool) {
		mm.activeMu.RLock()
		defer mm.activeMu.RUnlock()
		for segment := mm.pmas.FirstSegment(); segment.Ok(); segment = segment.NextSegment() {
			pma := segment.ValuePtr()
			access := pma.effectivePerms
			access.Write = access.Write && !pma.needCOW
			if !yield(Extent{Start: segment.Start(), File: pma.file, Range: segment.fileRange(), Access: access}) {
				return
			}
		}
	}
}
