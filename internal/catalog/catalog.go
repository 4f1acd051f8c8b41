// Package catalog keeps the resources of the MicroVMs API other than MicroVMs:
// images with their versions and builds, and network connectors. It applies
// AWS's rules to them, and fails with a [fault.Error] where AWS would refuse.
//
// ARNs given to it must be well formed, and of the local account.
package catalog

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/build/buildspec"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/store"
)

// settleTime is the least that a passing state, such as DELETING, lasts. On
// AWS they take seconds or minutes, so code that does not wait should fail here too.
const settleTime = 500 * time.Millisecond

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

	ctx    context.Context // ends with Close
	cancel context.CancelFunc
	work   sync.WaitGroup

	mu         sync.Mutex
	images     map[string]Image     // by ARN
	connectors map[string]Connector // by ARN
	loaded     map[versionKey]*engine.Version
	// created holds the name of every image that Create or Save has made.
	created map[string]bool
	// publishedConfigs, by ARN and version, outlast their versions, as MicroVMs do.
	publishedConfigs map[versionKey]Config
}

type versionKey struct{ imageID, version string }

// Open reads the stored records, and settles what a stopped server left unfinished.
func Open(ctx context.Context, options Options) (*Catalog, error) {
	c := &Catalog{
		options:        options,
		imageTable:     store.TableOf[Image](options.Store, "image"),
		connectorTable: store.TableOf[Connector](options.Store, "connector"),
		images:         map[string]Image{},
		connectors:     map[string]Connector{},
		loaded:         map[versionKey]*engine.Version{},
		created:        map[string]bool{},

		publishedConfigs: map[versionKey]Config{},
	}
	images, imagesErr := c.imageTable.All()
	connectors, connectorsErr := c.connectorTable.All()
	if err := errors.Join(imagesErr, connectorsErr, os.RemoveAll(c.uploadsDir())); err != nil {
		return nil, err
	}
	for _, connector := range connectors {
		c.connectors[connector.ARN] = connector
	}
	for _, image := range images {
		if err := c.recover(image); err != nil {
			return nil, err
		}
	}
	c.ctx, c.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return c, nil
}

// Close cuts short any build, and waits for the work in the background.
func (c *Catalog) Close() {
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()
	c.work.Wait()
}

// backgroundLocked does nothing after Close. The next Open settles what that leaves.
func (c *Catalog) backgroundLocked(work func() error) {
	if c.ctx.Err() != nil {
		return
	}
	c.work.Go(func() {
		if err := work(); err != nil && c.ctx.Err() == nil {
			c.options.Trouble(err)
		}
	})
}

func (c *Catalog) dirOf(image Image, version string) string {
	return filepath.Join(c.options.Dir, image.ID+"-"+version)
}

// saveLocked changes nothing unless the record could be stored.
func (c *Catalog) saveLocked(image Image) error {
	if !image.published {
		if err := c.imageTable.Put(image.ARN, image); err != nil {
			return err
		}
	}
	c.images[image.ARN] = image.clone()
	return nil
}

// amend changes an image on behalf of background work, which has no caller to
// refuse. So the change holds even if it cannot be stored.
func (c *Catalog) amend(imageARN string, change func(*Image)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	image := c.images[imageARN].clone()
	change(&image)
	image.UpdatedAt = time.Now()
	c.images[imageARN] = image
	return c.saveLocked(image)
}

func (c *Catalog) recover(image Image) error {
	var kept []Version
	for _, version := range image.Versions {
		dir := c.dirOf(image, version.Name)
		if version.State == Pending || version.State == InProgress {
			image.finish(&version, nil, nil, &Failure{Reason: "The build was interrupted when the server stopped."})
		}
		gone := image.State == Deleting || version.State == Deleting
		if gone || version.Product == nil {
			if err := c.options.Builder.Discard(dir); err != nil {
				return err
			}
		} else if _, err := c.productOf(image, version); err != nil {
			c.options.Trouble(err) // its launches will fail
		}
		if !gone {
			kept = append(kept, version)
		}
	}
	if image.State == Deleting {
		return c.imageTable.Delete(image.ARN)
	}
	if image.Versions = kept; image.State == Updating {
		image.State = Updated
	}
	return c.saveLocked(image)
}
