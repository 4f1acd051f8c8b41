package mm

import (
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/safemem"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
)

// addressSpace is a MemoryManager as a pgalloc.AddressSpace.
type addressSpace struct{ mm *MemoryManager }

func (as addressSpace) MapFile(addr hostarch.Addr, f memmap.File, fr memmap.FileRange, at hostarch.AccessType, precommit bool) error {
	return as.mm.as.MapFile(addr, f, fr, at, precommit)
}

func (as addressSpace) Unmap(addr hostarch.Addr, length uint64) { as.mm.as.Unmap(addr, length) }

func (as addressSpace) UnmapAll() { as.mm.unmapASLocked(as.mm.applicationAddrRange()) }

func (as addressSpace) ForgetInternalMappings() {
	as.mm.activeMu.Lock()
	defer as.mm.activeMu.Unlock()
	for pseg := as.mm.pmas.FirstSegment(); pseg.Ok(); pseg = pseg.NextSegment() {
		pseg.ValuePtr().internalMappings = safemem.BlockSeq{}
	}
}

func (mm *MemoryManager) addAddressSpace()    { pgalloc.AddAddressSpace(addressSpace{mm}) }
func (mm *MemoryManager) removeAddressSpace() { pgalloc.RemoveAddressSpace(addressSpace{mm}) }

// sharingFile returns the pma's file if it has shared pages within ar, which overlaps it. Otherwise it returns nil.
func (pseg pmaIterator) sharingFile(ar hostarch.AddrRange) *pgalloc.MemoryFile {
	if mf, ok := pseg.ValuePtr().file.(*pgalloc.MemoryFile); ok && mf.HasSharedPages(pseg.fileRangeOf(pseg.Range().Intersect(ar))) {
		return mf
	}
	return nil
}

// getUnsharedPMAsLocked is getPMAsInternalLocked, which then unshares any pages that are to be written.
func (mm *MemoryManager) getUnsharedPMAsLocked(ctx context.Context, vseg vmaIterator, ar hostarch.AddrRange, at hostarch.AccessType, callerIndirectCommit, forPin bool) (pmaIterator, pmaGapIterator, error) {
	pstart, pend, err := mm.getPMAsInternalLocked(ctx, vseg, ar, at, callerIndirectCommit, forPin)
	if ar.End = min(ar.End, pend.Start()); !at.Write || ar.End <= ar.Start {
		return pstart, pend, err
	}
	for pseg := mm.pmas.LowerBoundSegment(ar.Start); pseg.Ok() && pseg.Start() < ar.End; pseg = pseg.NextSegment() {
		if mf := pseg.sharingFile(ar); mf != nil {
			if err := mf.Unshare(pseg.fileRangeOf(pseg.Range().Intersect(ar))); err != nil {
				return pstart, pseg.PrevGap(), &memmap.BusError{Err: err} // as for any mapped file on a full disk
			}
		}
	}
	return pstart, pend, err
}

// narrowCopyLocked returns how much of usual to copy, when a process writes to ar and has it in common with its parent or child.
// A copy has a new offset, so all of it goes into the next snapshot. But each small one adds to the host's mappings.
func (mm *MemoryManager) narrowCopyLocked(pseg pmaIterator, ar, usual hostarch.AddrRange) hostarch.AddrRange {
	const within, maxPMAs = pgalloc.CopyBytes - 1, 4096
	if pseg.sharingFile(usual) == nil {
		return usual
	}
	count := 0
	for other := mm.pmas.FirstSegment(); other.Ok(); other = other.NextSegment() {
		if count++; count > maxPMAs {
			return usual
		}
	}
	return usual.Intersect(hostarch.AddrRange{Start: ar.Start &^ within, End: (ar.End + within) &^ within})
}

// mapSharedLocked maps what is needed of mapAR, which lies in the pma, and perhaps more of it.
func (mm *MemoryManager) mapSharedLocked(pseg pmaIterator, mapAR, needed hostarch.AddrRange, at hostarch.AccessType, precommit bool) error {
	mf := pseg.ValuePtr().file.(*pgalloc.MemoryFile)
	return mf.MapShared(addressSpace{mm}, mapAR.Start, pseg.fileRangeOf(mapAR), pseg.fileRangeOf(mapAR.Intersect(needed)), at, precommit)
}

// Populate enters a part of an extent in the host's page tables. Call it within the loop over Extents.
func (mm *MemoryManager) Populate(extent Extent, part memmap.FileRange) error {
	addr := extent.Start + hostarch.Addr(part.Start-extent.Range.Start)
	if mf, ok := extent.File.(*pgalloc.MemoryFile); ok && mf.HasSharedPages(part) {
		return mf.MapShared(addressSpace{mm}, addr, part, part, extent.Access, true)
	}
	return mm.as.MapFile(addr, extent.File, part, extent.Access, true)
}
