package tmpfs

import "gvisor.dev/gvisor/pkg/hostarch"

// unshareLastPage comes before the file shrinks to size. Truncate then zeroes the rest of
// that page, and would panic if a full disk kept it from copying the page. It needs dataMu.
func (rf *regularFile) unshareLastPage(size uint64) error {
	extent := rf.data.FindSegment(size)
	if !extent.Ok() || hostarch.IsPageAligned(size) {
		return nil
	}
	page := extent.FileRange()
	page.Start += hostarch.PageRoundDown(size) - extent.Start()
	page.End = page.Start + uint64(hostarch.PageSize)
	return rf.inode.fs.mf.Unshare(page)
}
