package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// A slot holds a version's form in the engine, once something has needed it.
type slot struct {
	loading sync.Mutex

	// These are guarded by [Catalog.mu].
	version *engine.Version
	// launches are under way. They keep the version from being deleted or retired.
	launches int
	dropped  bool
}

// Acquire returns an active version to launch: the named one, or the latest if name is empty.
// Until release is called, once, the version cannot be deleted or retired. No lock is held meanwhile.
func (c *Catalog) Acquire(imageARN, name string) (_ *engine.Version, release func(), err error) {
	image, version, s, err := c.beginLaunch(imageARN, name)
	if err != nil {
		return nil, nil, err
	}
	release = func() { c.updateSlot(s, func() { s.launches-- }) }
	if err := c.checkFiles(image, version); err != nil {
		release()
		return nil, nil, err
	}
	loaded, isNew, err := c.load(s, image, version)
	if err != nil {
		release()
		return nil, nil, err
	}
	if isNew { // after a restart, only the images that are used get spares
		c.balanceSpares(imageARN)
	}
	return loaded, release, nil
}

// beginLaunch counts a launch in the slot that it returns. It first waits to see whether a deletion of the version is stored.
func (c *Catalog) beginLaunch(imageARN, name string) (Image, Version, *slot, error) {
	for {
		c.mu.Lock()
		image := c.images[imageARN]
		version, err := image.launchable(imageARN, name)
		if err != nil {
			c.mu.Unlock()
			return image, version, nil, err
		}
		deletion := c.deletion
		if deletion == nil || !deletion.covers(versionKey{image.ID, version.Name}) {
			s := c.slotLocked(image, version.Name)
			s.launches++
			c.mu.Unlock()
			return image, version, s, nil
		}
		c.mu.Unlock()
		if !bounded.ClosedWithin(deletion.decided, writeTimeout) {
			return image, version, nil, errSlowDisk
		}
	}
}

func (i Image) launchable(imageARN, name string) (Version, error) {
	switch version := i.Version(cmp.Or(name, i.LatestActive())); {
	case version == nil && (name == "" || i.ARN == ""):
		return Version{}, fault.NotFound.Errorf("No active version found for MicroVM image %s", imageARN)
	case version == nil || version.Status != Active || version.State == Deleting:
		return Version{}, fault.NotFound.Errorf("No active version found for MicroVM image %s and version %s", imageARN, name)
	case version.Result == nil:
		return Version{}, fault.NotFound.Errorf("No image build found for MicroVM image %s and version %s", imageARN, version.Name)
	default:
		return *version, nil
	}
}

// checkFiles names the file to the caller by its place in the state directory, and to the log in full.
func (c *Catalog) checkFiles(image Image, version Version) error {
	if image.published || c.shared != nil {
		return nil
	}
	files := c.filesOf(image, version.Name)
	err := files.Check()
	if err == nil {
		return nil
	}
	path := files.Dir
	if at, ok := errors.AsType[*fs.PathError](err); ok {
		path = at.Path
	}
	relative, _ := filepath.Rel(c.options.Snapshots.Dir, path) // one is within the other
	return fault.Unavailable.Because(err, "Version %s of %s cannot be launched, since the server's %s is missing, incomplete or unreadable. Restore it, or deploy again with --force.",
		version.Name, image.Name, filepath.ToSlash(relative))
}

func (c *Catalog) slotLocked(image Image, version string) *slot {
	key := versionKey{image.ID, version}
	if c.slots[key] == nil {
		c.slots[key] = &slot{}
	}
	return c.slots[key]
}

func (c *Catalog) load(s *slot, image Image, version Version) (loaded *engine.Version, isNew bool, err error) {
	s.loading.Lock()
	defer s.loading.Unlock()
	c.mu.Lock()
	loaded = s.version
	c.mu.Unlock()
	if loaded != nil {
		return loaded, false, nil
	}
	result, err := c.resultOf(image, version)
	if err != nil {
		return nil, false, err
	}
	prepared, err := c.options.Builder.Prepare(result)
	if err != nil {
		return nil, false, err
	}
	if c.shared != nil {
		loaded = &engine.Version{Image: prepared}
	} else if loaded, err = c.options.Engine.Load(prepared, func() {}); err != nil { // its files stay until it is deleted
		return nil, false, err
	}
	c.updateSlot(s, func() { s.version = loaded })
	return loaded, true, nil
}

// updateSlot calls change under [Catalog.mu], and then retires the slot's version if nothing needs it any more.
func (c *Catalog) updateSlot(s *slot, change func()) {
	c.mu.Lock()
	change()
	version, unused := s.version, s.dropped && s.launches == 0
	c.mu.Unlock()
	if unused && version != nil && c.shared == nil {
		version.Retire()
	}
}

// dropLocked takes a version out of use. What it returns must be called without the lock.
func (c *Catalog) dropLocked(image Image, version string) (retire func()) {
	s := c.slotLocked(image, version)
	delete(c.slots, versionKey{image.ID, version})
	return func() { c.updateSlot(s, func() { s.dropped = true }) }
}

// balanceSpares keeps spares of the version that a launch gets by default, and of no other.
// Saved images get none: they can be many, and each is seldom launched.
func (c *Catalog) balanceSpares(imageARN string) {
	c.mu.Lock()
	image := c.images[imageARN]
	c.mu.Unlock()
	if image.takesSaves() || c.shared != nil {
		return
	}
	_, _ = c.loadVersion(imageARN, image.LatestActive()) // a launch tries again, and reports it

	c.mu.Lock()
	defer c.mu.Unlock()
	image = c.images[imageARN] // it may have changed meanwhile
	latest := image.LatestActive()
	for _, version := range image.Versions {
		if s := c.slots[versionKey{image.ID, version.Name}]; s != nil && s.version != nil {
			s.version.KeepSpares(version.Name == latest)
		}
	}
}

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
	return append(dirs, c.keptSnapshotDirs()...)
}
