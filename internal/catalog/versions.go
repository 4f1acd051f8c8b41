package catalog

import (
	"context"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
)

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

// Publish makes a version that was built elsewhere the only one of its image,
// and retires the one before. Such an image is not stored, and the API cannot
// update or delete it.
func (c *Catalog) Publish(loaded *engine.Version, config Config, sizes Sizes) error {
	return c.change(c.ctx, func(w *writer) error {
		image, err := c.Image(loaded.ARN)
		before := image.Versions
		switch {
		case err != nil:
			image = newImage(loaded.Region, loaded.Name)
		case !image.published:
			return fault.Conflict.Errorf("an image named %s has been created through the API; delete it first", image.Name)
		default:
			image.State = Updating
		}
		image.published, image.UpdatedAt = true, time.Now()
		image.Versions = []Version{newVersion(loaded.Version, config, image.UpdatedAt)}
		image.finish(&image.Versions[0], &Product{Image: loaded.Image}, &sizes, nil)
		retire := func() {}
		err = w.commitInMemory(func() {
			if len(before) > 0 {
				retire = c.dropLocked(image, before[0].Name)
			}
			c.images[image.ARN] = image
			c.slotLocked(image, loaded.Version).version = loaded
			c.publishedConfigs[versionKey{loaded.ARN, loaded.Version}] = config
		})
		retire()
		return err
	})
}

// Withdraw removes an image that came from Publish. Its MicroVMs carry on.
func (c *Catalog) Withdraw(imageARN string) {
	c.warn("withdrawing "+imageARN, c.change(c.ctx, func(w *writer) error {
		retire := func() {}
		err := w.commitInMemory(func() {
			if image := c.images[imageARN]; image.published {
				retire = c.dropLocked(image, image.Versions[0].Name)
				delete(c.images, imageARN)
			}
		})
		retire()
		return err
	}))
}
