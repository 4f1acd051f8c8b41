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
	var images []Image
	for _, image := range c.images {
		images = append(images, image.clone())
	}
	return images, slices.Collect(maps.Values(c.connectors))
}
