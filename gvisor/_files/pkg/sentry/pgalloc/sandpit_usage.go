package pgalloc

// maxEagerBytes is the largest allocation that is given its memory before it is touched.
const maxEagerBytes = 32 << 20

// FreedBytes is how much of TotalUsage, at most, is on its way back to the host.
func (f *MemoryFile) FreedBytes() (bytes uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for segment := f.memAcct.FirstSegment(); segment.Ok(); segment = segment.NextSegment() {
		if segment.ValuePtr().wasteOrReleasing {
			bytes += segment.Range().Length()
		}
	}
	return bytes
}
