package pgalloc

import (
	"maps"
	"slices"

	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
)

// maxChanges bounds the mappings that sharing adds to a process of the host, which may have 65,530. A change adds at most two.
const maxChanges = 16384

// maxRunsAhead is the most runs that a window can have and still be mapped whole.
const maxRunsAhead = 16

// An AddressSpace is where a process's pages are mapped. Whatever is unmapped is mapped again at its next fault.
type AddressSpace interface {
	MapFile(addr hostarch.Addr, f memmap.File, fr memmap.FileRange, at hostarch.AccessType, precommit bool) error
	Unmap(addr hostarch.Addr, length uint64)
	UnmapAll()
	// ForgetInternalMappings drops what it has kept of MapInternal's results.
	ForgetInternalMappings()
}

// A view is a shared run, within one window, that an address space has mapped from its layer. The guest may have unmapped it since.
type view struct {
	memmap.FileRange
	addr hostarch.Addr
}

type window struct {
	file   *MemoryFile
	number uint64
}

// viewer has the views of an address space, so that it loses them when any process writes to their pages.
type viewer struct {
	views   map[window][]view
	changes int
	// crowded is set once it has had too many changes.
	crowded bool
}

// viewers is guarded by sharingMu.
var viewers = map[AddressSpace]*viewer{}

// AddAddressSpace must be called for each one before a save.
func AddAddressSpace(as AddressSpace) {
	sharingMu.Lock()
	defer sharingMu.Unlock()
	viewerLocked(as)
}

// RemoveAddressSpace must come before its release.
func RemoveAddressSpace(as AddressSpace) {
	sharingMu.Lock()
	defer sharingMu.Unlock()
	delete(viewers, as)
}

func viewerLocked(as AddressSpace) *viewer {
	v := viewers[as]
	if v == nil {
		v = &viewer{views: map[window][]view{}}
		viewers[as] = v
	}
	return v
}

// countChange comes before each change, and starts afresh if there have been too many.
func (v *viewer) countChange(as AddressSpace) {
	if v.changes++; v.changes > maxChanges {
		as.UnmapAll()
		*v = viewer{views: map[window][]view{}, crowded: true}
	}
}

// MapShared is AddressSpace.MapFile for a range with shared pages, which would start at addr. It maps at least
// the runs that overlap needed, and shared ones for reading only. So a write to one faults, and calls Unshare.
func (f *MemoryFile) MapShared(as AddressSpace, addr hostarch.Addr, fr, needed memmap.FileRange, at hostarch.AccessType, precommit bool) error {
	for start := aligned(needed, windowBytes).Start; start < needed.End; start += windowBytes {
		part := fr.Intersect(memmap.FileRange{Start: start, End: start + windowBytes})
		if err := f.mapWindow(as, addr+hostarch.Addr(part.Start-fr.Start), part, needed, at, precommit); err != nil {
			return err
		}
	}
	return nil
}

func (f *MemoryFile) mapWindow(as AddressSpace, addr hostarch.Addr, fr, needed memmap.FileRange, at hostarch.AccessType, precommit bool) error {
	sharingMu.Lock()
	defer sharingMu.Unlock()
	s, v := f.shared.Load(), viewerLocked(as)
	runs := slices.Collect(s.runs(fr))
	if v.crowded && len(runs) > 1 && f.copyLocked(fr) == nil {
		runs = []run{{FileRange: fr}}
	}
	// A mapping costs a fraction of a fault, so the first fault in a window maps its neighbours too.
	key := window{f, fr.Start / windowBytes}
	mapAll := len(v.views[key]) == 0 && len(runs) <= maxRunsAhead
	for _, r := range runs {
		if !mapAll && !r.Overlaps(needed) {
			continue
		}
		v.countChange(as)
		start, file, place, access := addr+hostarch.Addr(r.Start-fr.Start), memmap.File(f), r.FileRange, at
		if r.extent != nil {
			v.views[key] = append(v.views[key], view{r.FileRange, start})
			offset := r.extent.Offset + r.Start - r.extent.Start
			file, place = layerFile{f, r.extent.FD}, memmap.FileRange{Start: offset, End: offset + r.Length()}
			access.Write = false
		}
		if err := as.MapFile(start, file, place, access, precommit); err != nil {
			return err
		}
	}
	return nil
}

// layerFile is enough of a memmap.File for systrap, the one platform that sandpit uses.
type layerFile struct {
	memmap.File
	fd int
}

func (l layerFile) DataFD(memmap.FileRange) (int, error) { return l.fd, nil }

// unmapViewsLocked unmaps a range wherever it is mapped from a layer.
func (f *MemoryFile) unmapViewsLocked(fr memmap.FileRange) {
	for as, v := range viewers {
		for number := fr.Start / windowBytes; len(v.views) > 0 && number*windowBytes < fr.End; number++ {
			for _, seen := range v.views[window{f, number}] {
				if part := seen.Intersect(fr); part.Length() > 0 && f.HasSharedPages(part) {
					v.countChange(as)
					as.Unmap(seen.addr+hostarch.Addr(part.Start-seen.Start), part.Length())
				}
			}
		}
	}
}

// ForgetMappings must come before Share, in a kernel that has run.
func ForgetMappings() {
	sharingMu.Lock()
	all := slices.Collect(maps.Keys(viewers))
	clear(viewers)
	sharingMu.Unlock()
	for _, as := range all {
		as.UnmapAll()
		as.ForgetInternalMappings()
	}
}
