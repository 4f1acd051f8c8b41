package catalog

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/state/store"
)

// keptKind names the records of kept versions, by id.
const keptKind = "kept version"

// A keptVersion is a version from [Catalog.Publish], as the MicroVMs that outlast `dev` need it. While there are any, it has
// a record and links to the cache's files, so no rebuild or eviction affects them. It cannot be launched.
type keptVersion struct {
	// image has the one version, and an id of its own.
	image Image
	// users counts the calls of Keep and LoadKept that have not been released.
	users  int
	stored bool
	// loaded is set while the engine uses the links, and not the cache's files.
	loaded *engine.Version
}

type keptVersions struct {
	table store.Table[Image]

	// mu is held while the disk is used. No launch of a MicroVM that is not kept takes it.
	mu        sync.Mutex
	byID      map[string]*keptVersion
	byVersion map[*engine.Version]*keptVersion
}

func (k *keptVersions) open(records *store.Store) error {
	k.table, k.byID, k.byVersion = store.TableOf[Image](records, keptKind), map[string]*keptVersion{}, map[*engine.Version]*keptVersion{}
	images, err := k.table.All()
	for _, image := range images {
		k.byID[image.ID] = &keptVersion{image: image, stored: true}
	}
	return err
}

// offer lets a published version be kept, until withdraw is called.
func (k *keptVersions) offer(loaded *engine.Version, result BuildResult, config Config) {
	image := newImage(loaded.Region, loaded.Name)
	image.Versions = []Version{{Name: loaded.Version, Config: config, Result: &result}}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.byVersion[loaded] = &keptVersion{image: image}
}

func (k *keptVersions) withdraw(loaded *engine.Version) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.byVersion, loaded)
}

// Lasts reports whether saved images outlast the process.
func (c *Catalog) Lasts() bool { return c.shared != nil || c.options.Snapshots.Durable }

// Keep stores a published version that the caller holds, until Release. It returns the id to give LoadKept
// after a restart. For any other version it does nothing, and the id is empty.
func (c *Catalog) Keep(loaded *engine.Version) (id string, err error) {
	c.kept.mu.Lock()
	defer c.kept.mu.Unlock()
	k := c.kept.byVersion[loaded]
	if k == nil {
		return "", nil
	}
	if !k.stored {
		if err := c.storeKeptLocked(k, loaded); err != nil {
			return "", errors.Join(err, c.removeKeptLocked(k))
		}
	}
	k.users++
	return k.image.ID, nil
}

// storeKeptLocked writes the record first, so that a crash leaves no files that nothing names.
func (c *Catalog) storeKeptLocked(k *keptVersion, loaded *engine.Version) (err error) {
	version := &k.image.Versions[0]
	if version.Sealed, err = c.seal(k.image, Additions{Egress: loaded.Egress}); err != nil {
		return err
	}
	if err := c.kept.table.Put(k.image.ID, k.image); err != nil {
		return err
	}
	if err := loaded.Files.LinkTo(c.filesOf(k.image, version.Name)); err != nil {
		return err
	}
	k.stored, c.kept.byID[k.image.ID] = true, k
	return nil
}

func (c *Catalog) removeKeptLocked(k *keptVersion) error {
	k.stored = false
	delete(c.kept.byID, k.image.ID)
	return removeStored(c.kept.table, c.options.Snapshots, k.image.ID, k.image)
}

// LoadKept returns a version that an earlier process kept. It counts as a call of Keep, even if it fails.
func (c *Catalog) LoadKept(id string) (*engine.Version, error) {
	c.kept.mu.Lock()
	defer c.kept.mu.Unlock()
	k := c.kept.byID[id]
	if k == nil {
		return nil, fmt.Errorf("there is no record of the kept version %s", id)
	}
	k.users++
	if k.loaded != nil {
		return k.loaded, nil
	}
	version := k.image.Versions[0]
	result, err := c.resultOf(k.image, version)
	if err != nil {
		return nil, err
	}
	result.Runtime = "" // no new build would change what its MicroVMs run on
	prepared, err := c.options.Builder.Prepare(result)
	if err != nil {
		return nil, err
	}
	loaded, err := c.options.Engine.Load(prepared, func() {
		c.changeKept(id, func(k *keptVersion) {
			delete(c.kept.byVersion, k.loaded)
			k.loaded = nil
		})
	})
	if err != nil {
		return nil, err
	}
	k.loaded, c.kept.byVersion[loaded] = loaded, k
	c.mu.Lock()
	defer c.mu.Unlock()
	c.publishedConfigs[versionKey{loaded.ARN, loaded.Version}] = version.Config
	return loaded, nil
}

// Release undoes one Keep. It does not wait.
func (c *Catalog) Release(id string) { c.changeKept(id, func(k *keptVersion) { k.users-- }) }

// changeKept removes the version if nothing needs it after the change. After Close, that is left to [DropUnneeded].
func (c *Catalog) changeKept(id string, change func(*keptVersion)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.backgroundLocked(func() {
		c.kept.mu.Lock()
		defer c.kept.mu.Unlock()
		k := c.kept.byID[id]
		if k == nil {
			return
		}
		switch change(k); {
		case k.users > 0:
		case k.loaded != nil: // forks that are not kept may still need its files
			k.loaded.Retire()
		default:
			c.warn("removing a kept version of "+k.image.Name, c.removeKeptLocked(k))
		}
	})
}

func (c *Catalog) keptSnapshotDirs() (dirs []string) {
	c.kept.mu.Lock()
	defer c.kept.mu.Unlock()
	for _, k := range c.kept.byID {
		dirs = append(dirs, c.filesOf(k.image, k.image.Versions[0].Name).Snapshot().Dir)
	}
	return dirs
}

// DropUnneeded removes what an earlier `dev` stored, other than its saves, its templates and what its MicroVMs need: their
// images, their connectors, and the kept versions with these ids. It comes before Open.
func DropUnneeded(records *store.Store, snapshots *snapshot.Store, microVMs []engine.Record, keptIDs []string) error {
	imageTable, keptTable := store.TableOf[Image](records, ImageKind), store.TableOf[Image](records, keptKind)
	connectorTable := store.TableOf[Connector](records, ConnectorKind)
	images, imagesErr := imageTable.All()
	kept, keptErr := keptTable.All()
	connectors, connectorsErr := connectorTable.All()
	err := errors.Join(imagesErr, keptErr, connectorsErr)

	needed := map[string]bool{}
	for _, vm := range microVMs {
		for _, arn := range append([]string{vm.ImageARN}, vm.Launch.EgressConnectors...) {
			needed[arn] = true
		}
	}
	for _, image := range images {
		if !image.Lasting() && !needed[image.ARN] {
			err = errors.Join(err, removeStored(imageTable, snapshots, image.ARN, image))
		}
	}
	for _, image := range kept {
		if !slices.Contains(keptIDs, image.ID) {
			err = errors.Join(err, removeStored(keptTable, snapshots, image.ID, image))
		}
	}
	for _, connector := range connectors {
		if !needed[connector.ARN] {
			err = errors.Join(err, connectorTable.Delete(connector.ARN))
		}
	}
	return err
}

// removeStored removes an image's files, and then its record.
func removeStored(table store.Table[Image], snapshots *snapshot.Store, key string, image Image) error {
	for _, version := range image.Versions {
		if err := snapshots.Version(image.DirName(version.Name)).Remove(); err != nil {
			return err
		}
	}
	return table.Delete(key)
}
