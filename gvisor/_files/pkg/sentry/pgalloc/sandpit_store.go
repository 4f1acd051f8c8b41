package pgalloc

import (
	"encoding/binary"
	"io"
	"iter"
	"runtime"

	"google.golang.org/protobuf/proto"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/usage"
)

// PageStore, unless nil, keeps the pages of every MemoryFile, and a checkpoint has only their metadata.
var PageStore interface {
	// Save is called while nothing can read or write the files' pages.
	Save(files []*MemoryFile) error
	// Load is called for each file when it has its metadata.
	Load(file *MemoryFile) error
}

// OwnData yields the parts of a range that are the file's own, and may not be zeros.
func (f *MemoryFile) OwnData(fr memmap.FileRange) iter.Seq[memmap.FileRange] {
	return func(yield func(memmap.FileRange) bool) {
		seeker := f.newHostFileDataSeeker()
		for rest := range f.OwnRanges(fr) {
			for rest.Length() > 0 {
				data := rest
				if seeker != nil {
					if found, err := seeker.dataAtOrAfter(rest.Start); err == nil { // reading a hole is only slower
						data = rest.Intersect(found)
					}
				}
				if data.Length() == 0 {
					break
				}
				if !yield(data) {
					return
				}
				rest.Start = data.End
			}
		}
	}
}

// AllocatedRanges lists the pages in use, once all others have been released. The kernel must be stopped.
func (f *MemoryFile) AllocatedRanges() (ranges []memmap.FileRange) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.haveWaste {
		f.mu.Unlock()
		runtime.Gosched()
		f.mu.Lock()
	}
	for segment := f.memAcct.FirstSegment(); segment.Ok(); segment = segment.NextSegment() {
		if n := len(ranges); n > 0 && ranges[n-1].End == segment.Start() {
			ranges[n-1].End = segment.End()
		} else {
			ranges = append(ranges, segment.Range())
		}
	}
	return ranges
}

// saveMetadata is SaveTo for a PageStore. With no page marked as committed, LoadFrom reads none.
func (f *MemoryFile) saveMetadata(w io.Writer) error {
	f.mu.Lock()
	metadata := f.exportMetadataProto()
	f.mu.Unlock()
	for _, segment := range metadata.MemAcct {
		segment.KnownCommitted = false
	}
	data, err := proto.Marshal(metadata)
	if err == nil {
		_, err = w.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(data))), data...))
	}
	return err
}

// Share replaces all of the file's content with extents, which are in order. The kernel must be stopped.
func (f *MemoryFile) Share(extents []SharedExtent) {
	if used, err := f.TotalUsage(); err != nil || used > 0 {
		// Where holes cannot be punched, the file keeps copies that nothing reads.
		_ = f.decommitFile(memmap.FileRange{End: f.TotalSize()})
	}
	sharingMu.Lock()
	f.shared.Store(newSharedPages(extents))
	sharingMu.Unlock()

	f.mu.Lock()
	defer f.mu.Unlock()
	all := memmap.FileRange{End: f.TotalSize()}
	f.setCommittedLocked(all, false)
	for shared := range f.SharedRanges(all) {
		f.setCommittedLocked(shared, true)
	}
}

// setCommittedLocked keeps the guest's own figures right, since gVisor cannot find shared pages with mincore.
func (f *MemoryFile) setCommittedLocked(fr memmap.FileRange, committed bool) {
	account, sign := usage.MemoryAccounting.Inc, uint64(1)
	if !committed {
		account, sign = usage.MemoryAccounting.Dec, ^uint64(0)
	}
	f.memAcct.MutateRange(fr, func(segment memAcctIterator) bool {
		if info := segment.ValuePtr(); info.knownCommitted != committed {
			info.knownCommitted, info.commitSeq = committed, 0
			f.knownCommittedBytes += sign * segment.Range().Length()
			if !f.opts.DisableMemoryAccounting {
				account(segment.Range().Length(), info.kind, info.memCgID)
			}
		}
		return true
	})
}
