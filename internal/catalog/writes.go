package catalog

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/sandpit/sandpit/internal/state/store"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	// writeTimeout is how long a caller waits for the disk.
	writeTimeout  = 30 * time.Second
	retryInterval = time.Second
)

var (
	errSlowDisk  = fault.Unavailable.Errorf("The server's disk did not take the change within %.0f seconds, so nothing was changed. Try again later.", writeTimeout.Seconds())
	errClosed    = fault.Unavailable.Errorf("The server is stopping. Try again once it has restarted.")
	errAbandoned = errors.New("the caller stopped waiting")
)

// A writer is the right to change the records, which one goroutine has at a
// time. What it has read under [Catalog.mu] therefore stays true without that lock.
type writer struct {
	c *Catalog
	// decided is set by whichever comes first: the commit, or the caller giving up.
	decided atomic.Bool
	// beforeShow, unless nil, is called once the change is certain, with no lock held.
	beforeShow func()
	// revision is that of a shared catalog as the change has read it. waitedFor says that its caller can no longer give up.
	revision  int64
	waitedFor bool
}

// write calls change as the only writer. If ctx ends or the disk is too slow,
// it returns without waiting for change, whose commit then fails. Change may
// commit once, and must not use the disk after that has succeeded.
func write[T any](ctx context.Context, c *Catalog, change func(*writer) (T, error)) (none T, _ error) {
	ctx, cancel := context.WithTimeoutCause(ctx, writeTimeout, errSlowDisk)
	defer cancel()
	select {
	case c.writing <- struct{}{}:
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}

	var result T
	w, done := &writer{c: c}, make(chan error, 1)
	c.mu.Lock()
	started := c.backgroundLocked(func() {
		defer func() { <-c.writing }()
		done <- w.decide(ctx, func() (err error) {
			result, err = change(w)
			return err
		})
	})
	c.mu.Unlock()
	if !started {
		<-c.writing
		return none, errClosed
	}

	var err error
	select {
	case err = <-done:
	case <-ctx.Done():
		if w.decided.CompareAndSwap(false, true) {
			return none, context.Cause(ctx)
		}
		err = <-done
	}
	return result, err
}

// change is [write] for a change that has no result.
func (c *Catalog) change(ctx context.Context, change func(*writer) error) error {
	_, err := write(ctx, c, func(w *writer) (struct{}, error) { return struct{}{}, change(w) })
	return err
}

// commit calls save and then, under [Catalog.mu], show. A write to disk cannot
// be interrupted, so one that ends after its caller was refused is undone.
func (w *writer) commit(save, undo func() error, show func()) error {
	if w.decided.Load() {
		return errAbandoned
	}
	if err := save(); err != nil {
		return err
	}
	if !w.decided.CompareAndSwap(false, true) {
		w.c.retry(w.c.ctx, undo)
		return errAbandoned
	}
	w.show(show)
	return nil
}

func (w *writer) show(show func()) {
	if w.beforeShow != nil {
		w.beforeShow()
	}
	w.c.mu.Lock()
	defer w.c.mu.Unlock()
	show()
}

// put commits a record to its table and to its map. Unless it is nil, alsoLocked takes effect at the same moment.
func put[Record any](w *writer, kind string, table store.Table[Record], shown map[string]Record, key string, record Record, alsoLocked func()) error {
	show := func() {
		shown[key] = record
		if alsoLocked != nil {
			alsoLocked()
		}
	}
	if w.c.shared != nil {
		return w.commitShared(kind, key, record, show)
	}
	return w.commit(func() error { return table.Put(key, record) }, restorer(w, table, shown, key), show)
}

// remove commits the removal of a record.
func remove[Record any](w *writer, kind string, table store.Table[Record], shown map[string]Record, key string) error {
	show := func() { delete(shown, key) }
	if w.c.shared != nil {
		return w.commitShared(kind, key, nil, show)
	}
	return w.commit(func() error { return table.Delete(key) }, restorer(w, table, shown, key), show)
}

// restorer returns what makes the stored record the one that is shown.
func restorer[Record any](w *writer, table store.Table[Record], shown map[string]Record, key string) func() error {
	return func() error {
		w.c.mu.Lock()
		record, exists := shown[key]
		w.c.mu.Unlock()
		if !exists {
			return table.Delete(key)
		}
		return table.Put(key, record)
	}
}

func (w *writer) putImage(image Image, alsoLocked func()) error {
	if image.published {
		return w.commitInMemory(func() { w.c.images[image.ARN] = image.clone() })
	}
	if note := w.c.options.NoteSave; image.Lasting() && note != nil {
		defer func() {
			if shown, err := w.c.Image(image.ARN); err != nil || shown.State == Deleting {
				w.c.warn("noting that "+image.Name+" is gone", note(image.Name, false))
			}
		}()
		if err := note(image.Name, true); err != nil && image.State != Deleting { // a full disk must not refuse a deletion
			return err
		}
	}
	w.beforeShow = func() { w.c.tellMonitor(image.ARN, image) }
	return put(w, ImageKind, w.c.imageTable, w.c.images, image.ARN, image.clone(), alsoLocked)
}

func (w *writer) removeImage(imageARN string) error {
	w.beforeShow = func() { w.c.tellMonitor(imageARN, Image{}) }
	return remove(w, ImageKind, w.c.imageTable, w.c.images, imageARN)
}

func (w *writer) commitInMemory(show func()) error {
	nothing := func() error { return nil }
	return w.commit(nothing, nothing, show)
}

// retry repeats a write that has no caller to refuse, until it succeeds or ctx ends.
func (c *Catalog) retry(ctx context.Context, attempt func() error) (succeeded bool) {
	for reported := false; ; reported = true {
		err := attempt()
		if err == nil {
			return true
		}
		if !reported && ctx.Err() == nil {
			c.options.Warn(errors.Join(errors.New("a change could not be stored, and will be tried until it is"), err))
		}
		if !bounded.Sleep(ctx, retryInterval) {
			return false
		}
	}
}

// updateInBackground changes an image on behalf of background work. The change is shown only once it is stored.
// Change reports false if it no longer applies, as when another process has taken that work over.
func (c *Catalog) updateInBackground(ctx context.Context, imageARN string, change func(*Image) bool) (stored bool) {
	var applies bool
	return c.retry(ctx, func() (err error) {
		applies, err = write(ctx, c, func(w *writer) (bool, error) {
			image, err := c.Image(imageARN)
			if err != nil || !change(&image) {
				return false, nil
			}
			image.UpdatedAt = time.Now()
			return true, w.putImage(image, nil)
		})
		if errors.Is(err, ErrNoFiles) { // no retry would help
			c.warn("storing "+imageARN, err)
			applies, err = false, nil
		}
		return err
	}) && applies
}
