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
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sandpit/sandpit/internal/build/buildspec"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/state/store"
)

// settleTime is the least that a passing state, such as DELETING, lasts. On
// AWS they take seconds or minutes, so code that does not wait should fail here too.
const settleTime = 500 * time.Millisecond

// closeTimeout is how long Close waits for builds and writes to stop.
const closeTimeout = 3 * time.Second

// Builder makes versions. Each call has a directory, for one version alone.
type Builder interface {
	// Build fills the directory, which exists. It returns a [*Failure] for a
	// fault that is not ours, and then the sizes too if it got that far.
	Build(ctx context.Context, image engine.Image, config Config, spec buildspec.Spec, dir string) (*Product, *Sizes, error)
	// Capture fills the directory with a copy of a MicroVM.
	Capture(ctx context.Context, vm *engine.MicroVM, dir string) (Product, Sizes, error)
	// Load makes a product launchable.
	Load(product Product, dir string) (*engine.Version, error)
	// Discard removes the directory, and anything else that Build made.
	Discard(dir string) error
}

// Options configure a Catalog.
type Options struct {
	Store *store.Store
	// Dir holds the versions' files.
	Dir     string
	Engine  *engine.Engine
	Builder Builder
	// Trouble hears of errors that no caller is waiting for.
	Trouble func(error)
}

// Catalog is safe for concurrent use. What it returns are copies.
type Catalog struct {
	options        Options
	imageTable     store.Table[Image]
	connectorTable store.Table[Connector]
	saveTable      store.Table[pendingSave]
	checkRoom      func(bytes int64) error
	secrets        keyCache

	ctx    context.Context // ends with Close
	cancel context.CancelFunc
	work   sync.WaitGroup

	// writing is full while there is a [writer].
	writing       chan struct{}
	runningBuilds *semaphore.Weighted

	// mu is never held while the disk is used, or a lock of the engine is taken.
	mu         sync.Mutex
	images     map[string]Image     // by ARN
	connectors map[string]Connector // by ARN
	builds     map[string]*build    // by the image's ARN
	slots      map[versionKey]*slot
	deletion   *deletion
	// created holds the name of every image that Create or Save has made.
	created map[string]bool
	// publishedConfigs, by ARN and version, outlast their versions, as MicroVMs do.
	publishedConfigs map[versionKey]Config
}

type versionKey struct{ imageID, version string }

// Open reads the stored records, and settles what a stopped server left unfinished. It needs no room on the disk.
func Open(ctx context.Context, options Options) (*Catalog, error) {
	c := &Catalog{
		options:        options,
		imageTable:     store.TableOf[Image](options.Store, ImageKind),
		connectorTable: store.TableOf[Connector](options.Store, "connector"),
		saveTable:      store.TableOf[pendingSave](options.Store, "pending save"),
		checkRoom:      options.Engine.CheckDiskRoom,
		writing:        make(chan struct{}, 1),
		runningBuilds:  semaphore.NewWeighted(maxRunningBuilds),
		images:         map[string]Image{},
		connectors:     map[string]Connector{},
		builds:         map[string]*build{},
		slots:          map[versionKey]*slot{},
		created:        map[string]bool{},

		publishedConfigs: map[versionKey]Config{},
	}
	images, imagesErr := c.imageTable.All()
	connectors, connectorsErr := c.connectorTable.All()
	saves, savesErr := c.saveTable.All()
	if err := errors.Join(imagesErr, connectorsErr, savesErr, c.loadKey(images)); err != nil {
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
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		c.work.Wait()
	}()
	awaitClosed(stopped, closeTimeout)
}

// backgroundLocked does nothing after Close. The next Open settles what that leaves.
func (c *Catalog) backgroundLocked(work func()) (started bool) {
	if c.ctx.Err() != nil {
		return false
	}
	c.work.Go(work)
	return true
}

func (c *Catalog) dirOf(image Image, version string) string {
	return filepath.Join(c.options.Dir, image.DirName(version))
}
