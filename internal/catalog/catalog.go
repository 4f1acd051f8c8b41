// Package catalog keeps the resources of the MicroVMs API other than MicroVMs:
// images with their versions and builds, and network connectors. It applies
// AWS's rules to them, and fails with a [fault.Error] where AWS would refuse.
//
// A change is shown only once it is stored, and no read waits for the disk.
//
// ARNs given to it must be well formed, and of the local account.
package catalog

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sandpit/sandpit/internal/build/buildspec"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/state/store"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

// minPassingTime is the least that a passing state, such as DELETING, lasts. On
// AWS they take seconds or minutes, so code that does not wait should fail here too.
const minPassingTime = 500 * time.Millisecond

// closeTimeout is how long Close waits for builds and writes to stop.
const closeTimeout = 3 * time.Second

// Builder fills the files of versions.
type Builder interface {
	// BuildZip returns a [*Failure] for a fault that is not ours, and then the sizes too if it got that far.
	BuildZip(context.Context, BuildRequest) (*BuildResult, *Sizes, error)
	// Capture makes a copy of a MicroVM.
	Capture(ctx context.Context, vm *engine.Handle, files snapshot.Image) (BuildResult, error)
	// Prepare returns the image as this node can run it.
	Prepare(BuildResult) (engine.Image, error)
}

// BuildRequest asks for one version.
type BuildRequest struct {
	// Image has what the Config says of it, and Files that exist and are empty.
	Image  engine.Image
	Config Config
	Spec   buildspec.Spec
	// Zip is the path of the upload, which the builder may remove. It is empty for an artifact in S3.
	Zip string
	TemplateBuild
}

type Options struct {
	Store     *store.Store
	Snapshots *snapshot.Store
	Engine    *engine.Engine
	Builder   Builder
	// Monitor may be nil.
	Monitor Monitor
	// NoteSave, unless nil, must succeed before a save or a template is stored. It is called without exists if that fails, or begins its deletion.
	NoteSave func(name string, exists bool) error
	// Warn hears of errors that no caller is waiting for.
	Warn func(error)
}

// Catalog is safe for concurrent use. What it returns are copies.
type Catalog struct {
	options        Options
	imageTable     store.Table[Image]
	connectorTable store.Table[Connector]
	saveTable      store.Table[pendingSave]
	checkRoom      func(bytes int64) error
	secrets        keyCache
	kept           keptVersions
	// shared and keeper are set by OpenShared.
	shared Shared
	keeper string

	ctx    context.Context // ends with Close
	cancel context.CancelFunc
	work   sync.WaitGroup

	// writing is full while there is a [writer].
	writing       chan struct{}
	runningBuilds *semaphore.Weighted
	// watched has, by ARN, the version whose settings the monitor was last given. Only the writer uses it.
	watched map[string]versionKey

	// mu is never held while the disk is used, or a lock of the engine is taken.
	mu         sync.Mutex
	images     map[string]Image     // by ARN
	connectors map[string]Connector // by ARN
	builds     map[string]*build    // by the image's ARN
	slots      map[versionKey]*slot
	deletion   *deletion
	// created holds the name of every image that Create, Save or BuildTemplate has made, or that Open found.
	created map[string]bool
	// publishedConfigs, by ARN and version, outlast their versions, as MicroVMs do.
	publishedConfigs map[versionKey]Config
}

type versionKey struct{ imageID, version string }

func newCatalog(options Options) *Catalog {
	return &Catalog{
		options:       options,
		writing:       make(chan struct{}, 1),
		runningBuilds: semaphore.NewWeighted(maxRunningBuilds),
		images:        map[string]Image{},
		connectors:    map[string]Connector{},
		builds:        map[string]*build{},
		slots:         map[versionKey]*slot{},
		watched:       map[string]versionKey{},
		created:       map[string]bool{},

		publishedConfigs: map[versionKey]Config{},
	}
}

// Open reads the stored records, and completes or undoes what a stopped server left unfinished. It needs no room on the disk.
func Open(ctx context.Context, options Options) (*Catalog, error) {
	c := newCatalog(options)
	c.imageTable, c.connectorTable = store.TableOf[Image](options.Store, ImageKind), store.TableOf[Connector](options.Store, ConnectorKind)
	c.saveTable, c.checkRoom = store.TableOf[pendingSave](options.Store, "pending save"), options.Engine.CheckDiskRoom
	images, imagesErr := c.imageTable.All()
	connectors, connectorsErr := c.connectorTable.All()
	saves, savesErr := c.saveTable.All()
	if err := errors.Join(imagesErr, connectorsErr, savesErr, c.loadKey(images), c.kept.open(options.Store)); err != nil {
		return nil, err
	}
	c.recover(images, connectors, saves)
	c.ctx, c.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return c, nil
}

// Close cuts short any build, and refuses further changes. It does not wait long for a builder or a disk that hangs.
func (c *Catalog) Close() {
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()
	bounded.WaitAtMost(closeTimeout, c.work.Wait)
}

// backgroundLocked does nothing after Close. The next Open completes or undoes what that leaves.
func (c *Catalog) backgroundLocked(work func()) (started bool) {
	if c.ctx.Err() != nil {
		return false
	}
	c.work.Go(work)
	return true
}

func (c *Catalog) filesOf(image Image, version string) snapshot.Image {
	return c.options.Snapshots.Version(image.DirName(version))
}
