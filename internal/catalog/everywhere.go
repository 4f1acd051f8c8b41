package catalog

// AllImages returns the images of every region, in no order.
func (c *Catalog) AllImages() []Image {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.allImagesLocked()
}

func (c *Catalog) allImagesLocked() []Image {
	var images []Image
	for _, image := range c.images {
		images = append(images, image.clone())
	}
	return images
}
