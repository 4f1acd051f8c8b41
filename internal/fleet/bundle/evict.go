package bundle

import (
	"os"
	"slices"
)

// Trim brings the cache within its budget. Puts and downloads call it. Call it also after removing images or snapshots,
// whose files then begin to count.
func (c *Cache) Trim() {
	unlinked, bytes := c.unlinked()
	c.evict(unlinked, bytes-c.options.BudgetBytes)
}

// makeRoom gives up files that are within the budget, rather than refuse a download.
func (c *Cache) makeRoom(bytes int64) error {
	if c.options.CheckRoom == nil {
		return nil
	}
	for {
		err := c.options.CheckRoom(bytes)
		if err == nil {
			return nil
		}
		if unlinked, _ := c.unlinked(); c.evict(unlinked, max(bytes, ChunkSpan)) == 0 {
			return err
		}
	}
}

// entries returns them all, least recently used first.
func (c *Cache) entries() (all []*entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, same := range c.byContent {
		all = append(all, same...)
	}
	slices.SortFunc(all, byUse)
	return all
}

// unlinked returns the entries that nothing else links to, least recently used first, and their space.
func (c *Cache) unlinked() (found []*entry, bytes int64) {
	for _, e := range c.entries() {
		switch info, err := os.Lstat(e.path); {
		case err != nil || stampOf(info) != e.Stamp:
			c.drop(e)
		case !hasOtherLinks(info):
			found, bytes = append(found, e), bytes+e.space()
		}
	}
	return found, bytes
}

// space includes a block for the record, so that even empty files count.
func (e *entry) space() int64 { return e.File.StoredBytes() + blockBytes }

// evict removes entries in order, until it has freed that many bytes.
func (c *Cache) evict(entries []*entry, bytes int64) (freed int64) {
	for _, e := range entries {
		if freed >= bytes {
			break
		}
		c.mu.Lock()
		info, err := os.Lstat(e.path) // again, since a fetch may have come and gone
		isFree := err == nil && !hasOtherLinks(info) && c.wanted[e.key] == 0
		if isFree {
			c.unindexLocked(e)
		}
		c.mu.Unlock()
		if isFree {
			removeFiles(e.path)
			freed += e.space()
		}
	}
	return freed
}
