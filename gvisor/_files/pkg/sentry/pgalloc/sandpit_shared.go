package pgalloc

import (
	"bytes"
	"iter"
	"math/bits"
	"sort"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/safemem"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
)

// A page of a MemoryFile is either its own, or shared: a hole in the file, whose content is in a layer of a snapshot.
// A shared page is read in the layer. Before it is written, it is copied to its usual place and becomes the file's own.
// Offsets never change, so the rest of gVisor sees one file. Pages become shared only while the kernel is stopped.

const (
	// CopyBytes is how much is copied for a write. It takes about as long as the page fault.
	CopyBytes = 64 << 10
	// windowBytes is the most that is mapped for one fault, and copied for a writer that goes in order.
	windowBytes = 2 << 20
)

// sharingMu guards the change of a page from shared to own, and all mappings of shared pages. It comes after MemoryFile.mu.
var sharingMu sync.Mutex

// OnUnshare, unless nil, is told of each copy that is made for a write.
var OnUnshare func(*MemoryFile, memmap.FileRange)

// SharedExtent is a range of a MemoryFile whose content is at Offset in a layer.
type SharedExtent struct {
	memmap.FileRange
	FD     int
	Offset uint64
	// Data is that content, mapped for reading only.
	Data []byte
}

type sharedPages struct {
	// extents are in order, and never change.
	extents []SharedExtent
	// words have a bit for each page that is still shared.
	words []atomic.Uint64
	bytes atomic.Uint64
	// lastCopy is guarded by sharingMu.
	lastCopy memmap.FileRange
}

func newSharedPages(extents []SharedExtent) *sharedPages {
	s := &sharedPages{extents: extents}
	if len(extents) > 0 {
		s.words = make([]atomic.Uint64, extents[len(extents)-1].End>>hostarch.PageShift/64+1)
	}
	for _, e := range extents {
		for word, mask := range s.masks(e.FileRange) {
			word.Or(mask)
		}
		s.bytes.Add(e.Length())
	}
	return s
}

// masks yields the bits of whole pages.
func (s *sharedPages) masks(fr memmap.FileRange) iter.Seq2[*atomic.Uint64, uint64] {
	return func(yield func(*atomic.Uint64, uint64) bool) {
		for page, end := fr.Start>>hostarch.PageShift, fr.End>>hostarch.PageShift; page < end; {
			count := min(64-page%64, end-page)
			if !yield(&s.words[page/64], ^uint64(0)>>(64-count)<<(page%64)) {
				return
			}
			page += count
		}
	}
}

// next returns the first offset in fr whose page is shared, or is not. If there is none, it returns fr.End.
func (s *sharedPages) next(fr memmap.FileRange, shared bool) uint64 {
	page := fr.Start >> hostarch.PageShift
	for ; page<<hostarch.PageShift < fr.End && page/64 < uint64(len(s.words)); page += 64 - page%64 {
		word := s.words[page/64].Load()
		if !shared {
			word = ^word
		}
		if word >>= page % 64; word != 0 {
			page += uint64(bits.TrailingZeros64(word))
			return min(max(page<<hostarch.PageShift, fr.Start), fr.End)
		}
	}
	if shared {
		return fr.End
	}
	return min(max(page<<hostarch.PageShift, fr.Start), fr.End)
}

// extentAfter returns the index of the first extent that ends after an offset.
func (s *sharedPages) extentAfter(offset uint64) int {
	return sort.Search(len(s.extents), func(i int) bool { return s.extents[i].End > offset })
}

// run is a range that lies in one place: in the MemoryFile itself if extent is nil.
type run struct {
	memmap.FileRange
	extent *SharedExtent
}

func (r run) data() []byte { return r.extent.Data[r.Start-r.extent.Start : r.End-r.extent.Start] }

// runs cuts a range into runs. Without sharingMu, a shared run may be out of date, as any read during a write may be.
func (s *sharedPages) runs(fr memmap.FileRange) iter.Seq[run] {
	return func(yield func(run) bool) {
		for fr.Start < fr.End {
			r := run{FileRange: memmap.FileRange{Start: fr.Start, End: s.next(fr, true)}}
			if r.Length() == 0 {
				r.extent = &s.extents[s.extentAfter(fr.Start)]
				r.End = s.next(fr.Intersect(r.extent.FileRange), false)
			}
			if r.Length() > 0 && !yield(r) {
				return
			}
			fr.Start = r.End
		}
	}
}

// forget needs sharingMu, and a shared run that no address space maps.
func (s *sharedPages) forget(r run) {
	for word, mask := range s.masks(r.FileRange) {
		word.And(^mask)
	}
	s.bytes.Add(-r.Length())
}

// HasSharedPages reports whether any page of a range is shared.
func (f *MemoryFile) HasSharedPages(fr memmap.FileRange) bool {
	s := f.shared.Load()
	return s != nil && s.next(fr, true) < fr.End
}

// SharedRanges yields the parts of a range that are shared.
func (f *MemoryFile) SharedRanges(fr memmap.FileRange) iter.Seq[memmap.FileRange] {
	return f.ranges(fr, true)
}

// OwnRanges yields the rest.
func (f *MemoryFile) OwnRanges(fr memmap.FileRange) iter.Seq[memmap.FileRange] {
	return f.ranges(fr, false)
}

func (f *MemoryFile) ranges(fr memmap.FileRange, shared bool) iter.Seq[memmap.FileRange] {
	return func(yield func(memmap.FileRange) bool) {
		s := f.shared.Load()
		if s == nil {
			s = &sharedPages{}
		}
		for {
			fr.Start = s.next(fr, shared)
			found := memmap.FileRange{Start: fr.Start, End: s.next(fr, !shared)}
			if fr.Length() == 0 || found.Length() > 0 && !yield(found) {
				return
			}
			fr.Start = found.End
		}
	}
}

func (f *MemoryFile) sharedBytes() uint64 {
	if s := f.shared.Load(); s != nil {
		return s.bytes.Load()
	}
	return 0
}

// Unshare must come before a write to a range. It makes those pages the file's own, and their neighbours.
func (f *MemoryFile) Unshare(fr memmap.FileRange) error {
	if !f.HasSharedPages(fr) {
		return nil
	}
	sharingMu.Lock()
	defer sharingMu.Unlock()
	s, unit := f.shared.Load(), uint64(CopyBytes)
	if f.opts.ExpectHugepages { // the host may give a whole one for any write
		unit = max(unit, uint64(hostarch.HugePageSize))
	}
	fr = aligned(fr, unit)
	if fr.Start == s.lastCopy.End {
		fr.End = max(fr.End, fr.Start+min(2*s.lastCopy.Length(), windowBytes))
	}
	s.lastCopy = fr
	if OnUnshare != nil {
		OnUnshare(f, fr)
	}
	return f.copyLocked(fr)
}

// UnshareExactly is Unshare for whole pages that no one is about to write.
func (f *MemoryFile) UnshareExactly(fr memmap.FileRange) error {
	if !f.HasSharedPages(fr) {
		return nil
	}
	sharingMu.Lock()
	defer sharingMu.Unlock()
	return f.copyLocked(fr)
}

// DiffersFromLayers reports whether a range has pages that were shared, and have changed since they were copied.
func (f *MemoryFile) DiffersFromLayers(fr memmap.FileRange) bool {
	sharingMu.Lock() // so that Share cannot take the layers away
	defer sharingMu.Unlock()
	s := f.shared.Load()
	for i := s.extentAfter(fr.Start); i < len(s.extents) && s.extents[i].Start < fr.End; i++ {
		e := &s.extents[i]
		for own := range f.OwnRanges(fr.Intersect(e.FileRange)) {
			// Through its mapping, a page that has been freed would be given memory again.
			for at := own.Start; at < own.End; at += CopyBytes {
				now, stored := compared[0][:min(CopyBytes, own.End-at)], compared[1][:min(CopyBytes, own.End-at)]
				_, nowErr := unix.Pread(f.FD(), now, int64(at))
				_, storedErr := unix.Pread(e.FD, stored, int64(e.Offset+at-e.Start))
				if nowErr == nil && storedErr == nil && !bytes.Equal(now, stored) {
					return true
				}
			}
		}
	}
	return false
}

// compared is guarded by sharingMu.
var compared [2][CopyBytes]byte

func aligned(fr memmap.FileRange, unit uint64) memmap.FileRange {
	return memmap.FileRange{Start: fr.Start &^ (unit - 1), End: (fr.End + unit - 1) &^ (unit - 1)}
}

// copyLocked uses a system call, which reports a full disk or a damaged layer where a mapping would fault.
func (f *MemoryFile) copyLocked(fr memmap.FileRange) error {
	s := f.shared.Load()
	for r := range s.runs(fr) {
		for done := 0; r.extent != nil && done < int(r.Length()); {
			n, err := unix.Pwrite(f.FD(), r.data()[done:], int64(r.Start)+int64(done))
			if err != nil && err != unix.EINTR {
				return err
			}
			done += max(n, 0)
		}
	}
	f.discardLocked(fr, true)
	return nil
}

// discardShared makes shared pages the file's own without copying them, so that they are zeros.
func (f *MemoryFile) discardShared(fr memmap.FileRange, mayBeMapped bool) {
	if !f.HasSharedPages(fr) {
		return
	}
	sharingMu.Lock()
	defer sharingMu.Unlock()
	f.discardLocked(fr, mayBeMapped)
}

func (f *MemoryFile) discardLocked(fr memmap.FileRange, mayBeMapped bool) {
	if mayBeMapped { // first, since a page may be written as soon as it is not shared
		f.unmapViewsLocked(fr)
	}
	s := f.shared.Load()
	for r := range s.runs(fr) {
		if r.extent != nil {
			s.forget(r)
		}
	}
}

// mapForReading is MapInternal for a range with shared pages.
func (f *MemoryFile) mapForReading(fr memmap.FileRange) safemem.BlockSeq {
	var blocks []safemem.Block
	for r := range f.shared.Load().runs(fr) {
		if r.extent != nil {
			blocks = append(blocks, safemem.BlockFromUnsafeSlice(r.data())) // the disk under it may fail
			continue
		}
		f.forEachMappingSlice(r.FileRange, func(own []byte) { blocks = append(blocks, safemem.BlockFromSafeSlice(own)) })
	}
	return safemem.BlockSeqFromSlice(blocks)
}
