package catalog

import (
	"fmt"

	"github.com/sandpit/sandpit/internal/engine"
)

// Loaded returns the version that a MicroVM was launched from, even if it is inactive or its files are missing.
func (c *Catalog) Loaded(imageARN, name string) (*engine.Version, error) {
	defer c.balanceSpares(imageARN) // as the image's first launch would
	return c.loadVersion(imageARN, name)
}

func (c *Catalog) loadVersion(imageARN, name string) (*engine.Version, error) {
	c.mu.Lock()
	image, version, err := c.versionLocked(imageARN, name)
	var s *slot
	switch {
	case err != nil:
	case version.Result == nil:
		err = fmt.Errorf("version %s of %s has not been built", name, image.Name)
	case version.State == Deleting:
		err = fmt.Errorf("version %s of %s is being deleted", name, image.Name)
	default:
		s = c.slotLocked(image, version.Name)
	}
	c.mu.Unlock()
	if err != nil {
		return nil, err
	}
	loaded, _, err := c.load(s, image, *version)
	return loaded, err
}

// SnapshotDirs returns the directory of every built version's snapshot, whether or not it is there now.
func (c *Catalog) SnapshotDirs() (dirs []string) {
	for _, image := range c.AllImages() {
		for _, version := range image.Versions {
			if version.Result != nil {
				dirs = append(dirs, c.filesOf(image, version.Name).Snapshot().Dir)
			}
		}
	}
	return dirs
}
