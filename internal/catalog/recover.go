package catalog

import (
	"fmt"
	"slices"
)

// recover completes or undoes what a stopped server left unfinished. All that it changes
// follows from the stored records, so a write that fails can wait for the next start.
func (c *Catalog) recover(images []Image, connectors []Connector, saves []pendingSave) {
	c.warn("removing unfinished uploads", c.options.Snapshots.RemoveUnfinished())
	for _, connector := range connectors {
		if connector.State() == Deleting {
			c.warn("removing a deleted connector", c.connectorTable.Delete(connector.ARN))
		} else {
			c.connectors[connector.ARN] = connector
		}
	}
	for _, image := range images {
		c.recoverImage(image)
	}
	for _, save := range saves {
		c.warn("clearing away an unfinished save", c.clearPendingSave(save))
	}
}

func (c *Catalog) warn(doing string, err error) {
	if err != nil {
		c.options.Warn(fmt.Errorf("%s: %w", doing, err))
	}
}

func (c *Catalog) recoverImage(image Image) {
	wasBusy := image.busy()
	var kept []Version
	for _, version := range image.Versions {
		if version.isUnfinished() {
			image.finish(&version, nil, nil, errInterrupted)
		}
		var err error
		if version.State == Deleting || version.State == Failed {
			err = c.filesOf(image, version.Name).Remove()
			c.warn("removing "+image.DirName(version.Name), err)
		}
		switch {
		case version.State == Deleting && err == nil:
			continue
		case version.State == Deleting:
			version.State, version.Status = DeleteFailed, Inactive
		case version.Result != nil:
			c.warnIfUnusable(image, version)
		}
		kept = append(kept, version)
	}

	image.Versions = slices.Clip(kept)
	switch {
	case image.State == Deleting && len(kept) == 0:
		c.warn("removing the record of "+image.Name, c.imageTable.Delete(image.ARN))
		return
	case image.State == Deleting:
		image.State = DeleteFailed
	case image.State == Updating:
		image.State = Updated
	}
	c.images[image.ARN], c.created[image.Name] = image, true
	c.tellMonitor(image.ARN, image)
	if wasBusy {
		c.warn("recovering "+image.Name, c.imageTable.Put(image.ARN, image))
	}
}

func (c *Catalog) warnIfUnusable(image Image, version Version) {
	_, err := c.resultOf(image, version)
	if err == nil {
		err = c.checkFiles(image, version)
	}
	if err != nil {
		c.options.Warn(err)
	}
}
