package catalog

import (
	"context"
	"time"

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
