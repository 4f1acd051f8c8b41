package catalog

import (
	"maps"
	"slices"
)

// Export returns every image and connector, as they are at one moment.
// A version that has a Product, and is not being deleted, has all of its files at that moment.
func (c *Catalog) Export() ([]Image, []Connector) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.allImagesLocked(), slices.Collect(maps.Values(c.connectors))
}
