package pgalloc

import (
	"bytes"
	"slices"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
)

const (
	// maxEagerBytes is the largest allocation that is given its memory before it is touched.
	maxEagerBytes = 32 << 20
	// measureEvery is how many bytes are allocated between two looks at the usage.
	measureEvery = 8 << 20
	// maxDelay is short, since an allocation holds locks that the out-of-memory killer needs.
	maxDelay = 20 * time.Millisecond
)

// ThrottleAbove, unless zero, is the usage past which allocations are delayed, as with Linux's memory.high.
var ThrottleAbove atomic.Uint64

var unmeasuredBytes atomic.Uint64

// limitAllocation gives the out-of-memory killer time to act, and the host time to take back what that frees.
func (f *MemoryFile) limitAllocation(length uint64, opts *AllocOpts) {
	threshold := ThrottleAbove.Load()
	if threshold == 0 || f.IsDiskBacked() {
		return
	}
	if length > maxEagerBytes {
		opts.Mode = AllocateUncommitted
	}
	if unmeasuredBytes.Add(length) < measureEvery {
		return
	}
	for began := time.Now(); time.Since(began) < maxDelay; time.Sleep(time.Millisecond) {
		if usage, _ := f.TotalUsage(); usage <= threshold {
			unmeasuredBytes.Store(0)
			return
		}
	}
}

// FreedBytes is how much of TotalUsage, at most, is on its way back to the host.
func (f *MemoryFile) FreedBytes() (freed uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for segment := f.memAcct.FirstSegment(); segment.Ok(); segment = segment.NextSegment() {
		if segment.ValuePtr().wasteOrReleasing {
			freed += segment.Range().Length()
		}
	}
	return freed
}

// ResidentBytes is how much of a range has been touched, and so has the host's memory or a layer behind it.
func (f *MemoryFile) ResidentBytes(within memmap.FileRange) (resident uint64) {
	for shared := range f.SharedRanges(within) {
		resident += shared.Length()
	}
	var pages [4096]byte
	pageSize := int(hostarch.PageSize) // a variable on arm64
	f.forEachMappingSlice(within, func(mapping []byte) {
		for piece := range slices.Chunk(mapping, len(pages)*pageSize) {
			if mincore(piece, pages[:]) == nil {
				resident += uint64(bytes.Count(pages[:len(piece)/pageSize], []byte{1}) * pageSize)
			}
		}
	})
	return resident
}
