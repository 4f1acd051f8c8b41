package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/state/seal"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// This file is for a fleet, where every gateway has the catalog open, and the files are in a bucket.

// staleDeletion is how long a deletion may take before any process finishes it.
const staleDeletion = 10 * time.Second

var (
	// ErrStale refuses a write that was decided on records which have changed since. The catalog then decides again.
	ErrStale = errors.New("the records have changed")
	// ErrInUse refuses a record that takes away a version which a MicroVM still has.
	ErrInUse = errors.New("the version is in use")
	// ErrNoFiles refuses a record that adds a version whose bundle is gone, as after a long outage, or is another's.
	ErrNoFiles = fault.Unavailable.Errorf("The version's files were removed from the bucket before it could be stored. Try again.")
)

// Shared is the store of a catalog that several processes have open. It passes every change to [Catalog.Apply], in order.
type Shared interface {
	// Refresh applies the changes that have been made so far, and returns the revision that it has reached.
	Refresh(ctx context.Context) (revision int64, err error)
	// Write stores an [Image], a [Connector] or, for nil, a deletion. It fails with [ErrStale] unless the revision is still the latest.
	// Otherwise it calls show in place of Apply. After any other error, the change may yet be applied.
	Write(revision int64, kind, key string, record any, show func()) error
}

type SharedOptions struct {
	Shared Shared
	// Keeper names this process to the others.
	Keeper string
	// Key seals the versions' additions.
	Key seal.Key
	// Scratch takes uploads.
	Scratch *snapshot.Store
	Builder Builder
	Monitor Monitor
	Warn    func(error)
}

// OpenShared returns a catalog that is empty until the next Refresh. The versions that it gives out are in no engine.
func OpenShared(options SharedOptions) *Catalog {
	c := newCatalog(Options{Snapshots: options.Scratch, Builder: options.Builder, Monitor: options.Monitor, Warn: options.Warn})
	c.shared, c.keeper, c.secrets.key = options.Shared, options.Keeper, &options.Key
	c.checkRoom = func(int64) error { return nil } // the write itself fails
	c.warn("removing unfinished uploads", options.Scratch.RemoveUnfinished())
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

// Apply shows a change that any process has stored. A nil record is a deletion. Calls must not overlap.
func (c *Catalog) Apply(kind, key string, record []byte) error {
	switch kind {
	case ImageKind:
		var image Image
		if record != nil {
			if err := json.Unmarshal(record, &image); err != nil {
				return fmt.Errorf("reading the image %s: %w", key, err)
			}
		}
		c.applyImage(key, image)
	case ConnectorKind:
		var connector Connector
		if record != nil {
			if err := json.Unmarshal(record, &connector); err != nil {
				return fmt.Errorf("reading the connector %s: %w", key, err)
			}
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.connectors[key] = connector; record == nil {
			delete(c.connectors, key)
		}
	}
	return nil
}

func (c *Catalog) applyImage(imageARN string, image Image) {
	c.tellMonitor(imageARN, image)
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.images[imageARN]
	for _, version := range before.Versions {
		if image.ID != before.ID || image.Version(version.Name) == nil {
			delete(c.slots, versionKey{before.ID, version.Name})
		}
	}
	if b := c.builds[imageARN]; b != nil && !image.isBuilding(b) {
		b.cancel(errCancelled)
	}
	if c.images[imageARN] = image; image.ARN == "" {
		delete(c.images, imageARN)
	}
}

// isBuilding is false once another process has cancelled the build, or given up on it.
func (i Image) isBuilding(b *build) bool {
	version := i.Version(b.Image.Version)
	return i.ID == b.imageID && version != nil && version.isUnfinished()
}

func (v Version) isUnfinished() bool { return v.State == Pending || v.State == InProgress }

// decide calls a change until no other process has come between its reading and its commit.
func (w *writer) decide(ctx context.Context, change func() error) (err error) {
	if w.c.shared == nil {
		return change()
	}
	for tries := 1; ; tries++ {
		if w.revision, err = w.c.shared.Refresh(ctx); err != nil {
			return err
		}
		if err = change(); !errors.Is(err, ErrStale) {
			return err
		}
		if !bounded.Sleep(ctx, mathrand.N(time.Duration(min(tries, 20))*2*time.Millisecond)) {
			return fault.Conflict.Errorf("Other changes kept coming first. Try again.")
		}
	}
}

// commitShared needs no undo: the store gives up soon by itself, so a caller can wait for its outcome.
func (w *writer) commitShared(kind, key string, record any, show func()) error {
	if !w.waitedFor && !w.decided.CompareAndSwap(false, true) {
		return errAbandoned
	}
	w.waitedFor = true
	return w.c.shared.Write(w.revision, kind, key, record, func() { w.show(show) })
}

// cancelElsewhere fails a build that another process runs, which stops it on seeing that.
func (c *Catalog) cancelElsewhere(ctx context.Context, imageARN, name string) error {
	return c.change(ctx, func(w *writer) error {
		image, version, err := c.Version(imageARN, name)
		if err != nil || !version.isUnfinished() {
			return err
		}
		image.finish(version, nil, nil, errCancelled)
		image.UpdatedAt = version.UpdatedAt
		return w.putImage(image, nil)
	})
}

// TakeOver finishes the builds and deletions of the processes that have stopped, as Open does for one server.
func (c *Catalog) TakeOver(ctx context.Context, isAlive func(keeper string) bool) (err error) {
	for _, image := range c.AllImages() {
		if !image.busy() {
			continue
		}
		if !slices.ContainsFunc(image.Versions, Version.isUnfinished) {
			if time.Since(image.UpdatedAt) > staleDeletion {
				err = errors.Join(err, c.change(ctx, func(w *writer) error { return w.removeDeleted(image.ARN) }))
			}
		} else if image.Keeper == c.keeper || !isAlive(image.Keeper) {
			err = errors.Join(err, c.change(ctx, func(w *writer) error { return w.interruptBuild(image.ARN, image.Keeper) }))
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, connector := range c.connectors {
		if connector.State() == Deleting && time.Since(connector.DeletedAt) > staleDeletion {
			c.backgroundLocked(func() { c.forgetConnector(key) })
		}
	}
	return err
}

// removeDeleted removes the records of whatever is Deleting in an image. Another process may have done so already.
func (w *writer) removeDeleted(imageARN string) error {
	image, err := w.c.Image(imageARN)
	switch {
	case err != nil:
		return nil
	case image.State == Deleting:
		return w.removeImage(imageARN)
	case !slices.ContainsFunc(image.Versions, isDeleting):
		return nil
	}
	image.State, image.UpdatedAt, image.Versions = Updated, time.Now(), slices.DeleteFunc(image.Versions, isDeleting)
	return w.putImage(image, nil)
}

// interruptBuild leaves alone a build that this process runs. It may have lost one, if it never heard that its commit succeeded.
func (w *writer) interruptBuild(imageARN, keeper string) error {
	w.c.mu.Lock()
	image, running := w.c.images[imageARN].clone(), w.c.builds[imageARN] != nil
	w.c.mu.Unlock()
	i := slices.IndexFunc(image.Versions, Version.isUnfinished)
	if i < 0 || image.Keeper != keeper || running {
		return nil
	}
	image.finish(&image.Versions[i], nil, nil, errInterrupted)
	image.UpdatedAt = image.Versions[i].UpdatedAt
	return w.putImage(image, nil)
}
