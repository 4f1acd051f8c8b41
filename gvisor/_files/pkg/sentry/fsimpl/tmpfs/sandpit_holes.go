package tmpfs

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
)

// maxCountedExtents bounds the work of a stat. A file in more pieces counts as having no holes.
const maxCountedExtents = 1024

// usedBytes is the file's size without its holes.
func (rf *regularFile) usedBytes() (used uint64) {
	rf.dataMu.RLock()
	defer rf.dataMu.RUnlock()
	extent := rf.data.FirstSegment()
	for range maxCountedExtents {
		if !extent.Ok() {
			return used
		}
		used += extent.Range().Length()
		extent = extent.NextSegment()
	}
	return rf.size.Load()
}

// seekDataOrHole is lseek(2) with SEEK_DATA or SEEK_HOLE.
func (rf *regularFile) seekDataOrHole(offset int64, whence int32) (int64, error) {
	rf.dataMu.RLock()
	defer rf.dataMu.RUnlock()
	at, size := uint64(offset), rf.size.Load()
	if at >= size {
		return 0, linuxerr.ENXIO
	}
	extent := rf.data.LowerBoundSegment(at)
	if whence == linux.SEEK_DATA {
		if !extent.Ok() || extent.Start() >= size {
			return 0, linuxerr.ENXIO
		}
		return int64(max(at, extent.Start())), nil
	}
	for ; extent.Ok() && extent.Start() <= at; extent = extent.NextSegment() {
		at = extent.End()
	}
	return int64(min(at, size)), nil
}
