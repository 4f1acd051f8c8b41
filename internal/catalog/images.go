package catalog

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const internalFailure = "Internal service error."

func (c *Catalog) Image(imageARN string) (Image, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.imageLocked(imageARN)
}

func (c *Catalog) imageLocked(imageARN string) (Image, error) {
	image, found := c.images[imageARN]
	if !found {
		return image, fault.NotFound.Errorf("MicroVMImage not found for MicroVMImageID: %s", imageARN)
	}
	return image.clone(), nil
}

// Images returns a region's images, and those from Publish, in no order.
func (c *Catalog) Images(region string) []Image {
	c.mu.Lock()
	defer c.mu.Unlock()
	var images []Image
	for _, image := range c.images {
		if image.Region == region || image.published {
			images = append(images, image.clone())
		}
	}
	return images
}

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

// Export returns every image and connector, as they are at one moment.
// A version that has a Result, and is not being deleted, has all of its files at that moment.
func (c *Catalog) Export() ([]Image, []Connector) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.allImagesLocked(), slices.Collect(maps.Values(c.connectors))
}

// findARN is empty if no image matches.
func (c *Catalog) findARN(matches func(Image) bool) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, image := range c.images {
		if matches(image) {
			return image.ARN
		}
	}
	return ""
}

// HasCreated reports whether Create, Save or BuildTemplate has made an image of that name since Open.
func (c *Catalog) HasCreated(name string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.created[name]
}

// Create adds an image and starts building its first version.
func (c *Catalog) Create(ctx context.Context, region, name string, config Config, tags map[string]string) (Image, error) {
	config = config.WithDefaults(region)
	if err := cmp.Or(config.check(region), checkTags(tags)); err != nil {
		return Image{}, err
	}
	return write(ctx, c, func(w *writer) (Image, error) {
		image := newImage(region, name)
		if _, err := c.Image(image.ARN); err == nil {
			return Image{}, fault.Invalid.Errorf("A MicroVM image with the name '%s' already exists in this account", name)
		}
		image.Tags = tags
		c.addVersion(&image, config)
		return image, w.startBuild(image, nil, "", func() { c.created[name] = true })
	})
}

func newImage(region, name string) Image {
	return Image{ARN: arn.Image(region, name), Name: name, Region: region, ID: uuid.NewString(), State: Creating, CreatedAt: time.Now()}
}

// Update starts building a further version.
func (c *Catalog) Update(ctx context.Context, imageARN string, config Config) (Image, error) {
	return write(ctx, c, func(w *writer) (Image, error) { return w.update(imageARN, config) })
}

func (w *writer) update(imageARN string, config Config) (Image, error) {
	image, err := w.c.Image(imageARN)
	switch {
	case err != nil:
		return image, err
	case image.published:
		return image, errPublished(image)
	case image.busy():
		return image, fault.Invalid.Errorf("Cannot update MicroVM Image in its current state: %s", imageARN)
	}
	config = config.WithDefaults(image.Region)
	if err := config.check(image.Region); err != nil {
		return image, err
	}
	image.State = Updating
	// This call cannot name egress rules or the other additions, so it must not drop them.
	var sealed []byte
	if live := image.Version(image.LatestActive()); live != nil {
		sealed = live.Sealed
	} else if len(image.Versions) > 0 {
		sealed = image.Versions[len(image.Versions)-1].Sealed
	}
	w.c.addVersion(&image, config).Sealed = sealed
	return image, w.startBuild(image, nil, "", nil)
}

func errPublished(image Image) error {
	return fault.Invalid.Errorf("The image %s comes from serverless.yml; change that file instead", image.Name)
}

// Version returns one version, and its image.
func (c *Catalog) Version(imageARN, name string) (Image, *Version, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.versionLocked(imageARN, name)
}

// versionLocked returns a version that is part of the returned copy of its image.
func (c *Catalog) versionLocked(imageARN, name string) (Image, *Version, error) {
	image, err := c.imageLocked(imageARN)
	if err != nil {
		return image, nil, fault.NotFound.Errorf("MicroVMImage not found for MicroVMImage: %s, Version: %s", imageARN, name)
	}
	version := image.Version(name)
	if version == nil {
		return image, nil, fault.NotFound.Errorf("MicroVM image version not found: %s, version: %s", imageARN, name)
	}
	return image, version, nil
}

func errBusy(image Image) error {
	return fault.Conflict.Errorf("MicroVM Image is already in state: %s", image.State)
}

// SetStatus makes a version Active or Inactive. AWS allows that even for a failed one.
func (c *Catalog) SetStatus(ctx context.Context, imageARN, name string, status State) (*Version, error) {
	version, err := write(ctx, c, func(w *writer) (*Version, error) {
		image, version, err := c.Version(imageARN, name)
		switch {
		case err != nil:
			return nil, err
		case image.published:
			return nil, errPublished(image)
		case image.busy():
			return nil, errBusy(image)
		}
		image.State, image.UpdatedAt = Updated, time.Now()
		version.Status, version.UpdatedAt = status, image.UpdatedAt
		return version, w.putImage(image, nil)
	})
	if err != nil {
		return nil, err
	}
	c.balanceSpares(imageARN)
	return version, nil
}
