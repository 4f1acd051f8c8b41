package snapshot

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/sandpit/sandpit/internal/util/fsutil"
)

const (
	manifestFile = "manifest.json"
	// inUseFile is locked, shared, by every process that uses an entry. Its time is that of the last use.
	inUseFile = "in-use"
)

// Cache is one sandbox's images in the state directory, which any number of `dev` processes share.
// It keeps those that a process holds and, while the budget allows, the latest.
// What cannot be read or restored is built again.
type Cache struct {
	store   *Store
	dir     string
	runtime string
}

// Cache returns that of a sandbox. No runtime can use another's images.
func (s *Store) Cache(runtime, sandboxID string) Cache {
	return Cache{s, filepath.Join(s.Home.Snapshots(), runtime+"-"+sandboxID), runtime}
}

// Entry is one image of a Cache. Its JSON is a stored format.
type Entry struct {
	Files Image `json:"-"`
	// Number counts the sandbox's builds.
	Number int
	// Key changes with anything that calls for a new build.
	Key string `json:"Recipe"`
	// Result is what the builder knows of the image, apart from its files.
	Result json.RawMessage `json:"Product"`

	lock *flock.Flock
}

// Latest returns nil for an empty cache.
func (c Cache) Latest() *Entry {
	var latest *Entry
	for _, dir := range fsutil.Subdirs(c.dir) {
		e := &Entry{Files: c.store.ImageAt(dir)}
		data, err := os.ReadFile(filepath.Join(dir, manifestFile))
		if err == nil && json.Unmarshal(data, e) == nil && (latest == nil || e.Number > latest.Number) {
			latest = e
		}
	}
	return latest
}

// Add moves a finished entry into the cache, whole or not at all, and holds it.
func (c Cache) Add(e *Entry) error {
	manifest, err := json.Marshal(e)
	if err != nil {
		return err
	}
	target := c.store.ImageAt(filepath.Join(c.dir, filepath.Base(e.Files.Dir)))
	err = errors.Join(os.WriteFile(filepath.Join(e.Files.Dir, manifestFile), manifest, 0o600), e.Hold())
	if err == nil {
		err = e.Files.MoveTo(target)
	}
	for retries := 2; retries > 0 && errors.Is(err, fs.ErrNotExist); retries-- { // another process has removed the empty cache
		err = e.Files.MoveTo(target)
	}
	if err != nil {
		e.Release()
		return fmt.Errorf("storing the snapshot: %w", err)
	}
	e.Files = target
	return nil
}

// Hold keeps every process from removing the entry until Release. A repeat does nothing.
func (e *Entry) Hold() error {
	if e.lock == nil {
		e.lock = flock.New(filepath.Join(e.Files.Dir, inUseFile))
	}
	if err := e.lock.RLock(); err != nil {
		return err
	}
	// This fails if the entry was removed while we waited for its lock.
	err := e.markUsed()
	if err != nil {
		e.lock.Close()
	}
	return err
}

// Release undoes Hold.
func (e *Entry) Release() {
	_ = e.markUsed() // at worst it is evicted sooner
	e.lock.Close()
	e.lock = nil
}

func (e *Entry) markUsed() error {
	return os.Chtimes(filepath.Join(e.Files.Dir, inUseFile), time.Time{}, time.Now())
}

// Prune removes what is neither the latest nor held, and then brings all of the
// runtime's caches within the budget. What it cannot remove, a later call will.
func (c Cache) Prune() {
	dirs, latest := fsutil.Subdirs(c.dir), c.Latest()
	for _, dir := range dirs {
		if latest == nil || dir != latest.Files.Dir {
			_, _ = c.store.Evict(dir)
		}
	}
	c.store.evictBeyondBudget(c.runtime)
}
