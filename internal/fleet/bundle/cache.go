package bundle

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/util/fsutil"
)

type Options struct {
	// Dir is the cache's alone, on the same mount as the images, snapshots and programs.
	Dir string
	// BudgetBytes bounds the files that nothing else links to. The others take no space of their own.
	BudgetBytes int64
	Store       Store
	// CheckRoom, unless nil, may refuse a download of that size.
	CheckRoom func(bytes int64) error
}

// Cache is a worker's side of the bundles. It keeps a hard link to each file that it has put or fetched, so those must never
// be written again. It is safe for concurrent use. Its directory has:
//
//	files/NAME       a file
//	files/NAME.json  its record, whose time is that of its last use
//	partial/         what is not finished
type Cache struct {
	options   Options
	transfers *transfers

	mu        sync.Mutex
	byContent map[contentKey][]*entry
	byStamp   map[stamp][]*entry
	// wanted counts the fetches that need some content, which is not evicted meanwhile.
	wanted    map[contentKey]int
	downloads map[contentKey]*sharedDownload
}

const recordSuffix = ".json"

// contentKey keeps executables apart, since links share a mode.
type contentKey struct {
	digest     string
	executable bool
}

func keyOf(file File) contentKey { return contentKey{file.Digest(), file.IsExecutable()} }

// stamp changes when a file is written, but not when it is linked.
type stamp struct {
	Size    int64 `json:"size"`
	Written int64 `json:"written"`
}

func stampOf(info fs.FileInfo) stamp { return stamp{info.Size(), info.ModTime().UnixNano()} }

// record is what is known of a file without reading it.
type record struct {
	File  File  `json:"file"`
	Stamp stamp `json:"stamp"`
}

// entry is one inode. Several may have the same content.
type entry struct {
	record
	key  contentKey
	path string
	info fs.FileInfo
	// used is guarded by the cache's mutex.
	used time.Time
}

// OpenCache takes up what an earlier process left in the directory.
func OpenCache(options Options) (*Cache, error) {
	c := &Cache{
		options: options, transfers: newTransfers(),
		byContent: map[contentKey][]*entry{}, byStamp: map[stamp][]*entry{},
		wanted: map[contentKey]int{}, downloads: map[contentKey]*sharedDownload{},
	}
	err := errors.Join(os.RemoveAll(c.partialDir()), os.MkdirAll(c.partialDir(), 0o700), os.MkdirAll(c.filesDir(), 0o700))
	found, readErr := os.ReadDir(c.filesDir())
	if err := errors.Join(err, readErr); err != nil {
		return nil, fmt.Errorf("opening the cache of images and snapshots: %w", err)
	}
	seen := map[string]bool{}
	for _, name := range found {
		path := filepath.Join(c.filesDir(), strings.TrimSuffix(name.Name(), recordSuffix))
		if seen[path] {
			continue
		}
		seen[path] = true
		if e := readEntry(path); e != nil && c.sameFileLocked(e.info) == nil {
			c.indexLocked(e)
		} else {
			removeFiles(path)
		}
	}
	c.Trim()
	return c, nil
}

func (c *Cache) filesDir() string   { return filepath.Join(c.options.Dir, "files") }
func (c *Cache) partialDir() string { return filepath.Join(c.options.Dir, "partial") }

// readEntry returns nil for a file that a crash left without a record, or that has changed.
func readEntry(path string) *entry {
	data, readErr := os.ReadFile(path + recordSuffix)
	recordInfo, recordErr := os.Stat(path + recordSuffix)
	info, err := os.Lstat(path)
	var r record
	if errors.Join(readErr, recordErr, err) != nil || json.Unmarshal(data, &r) != nil || r.Stamp != stampOf(info) {
		return nil
	}
	return &entry{record: r, key: keyOf(r.File), path: path, info: info, used: recordInfo.ModTime()}
}

// removeFiles leaves what it cannot remove to the next OpenCache.
func removeFiles(path string) {
	os.Remove(path + recordSuffix)
	os.Remove(path)
}

// indexLocked needs the mutex.
func (c *Cache) indexLocked(e *entry) {
	c.byContent[e.key] = append(c.byContent[e.key], e)
	c.byStamp[e.Stamp] = append(c.byStamp[e.Stamp], e)
}

// unindexLocked needs the mutex. A repeat is safe.
func (c *Cache) unindexLocked(e *entry) {
	removeFrom(c.byContent, e.key, e)
	removeFrom(c.byStamp, e.Stamp, e)
}

func removeFrom[K comparable](index map[K][]*entry, key K, e *entry) {
	index[key] = slices.DeleteFunc(index[key], func(other *entry) bool { return other == e })
	if len(index[key]) == 0 {
		delete(index, key)
	}
}

// add links the file at source into the cache.
func (c *Cache) add(source string, file File) (err error) {
	path := filepath.Join(c.filesDir(), rand.Text())
	defer func() {
		if err != nil {
			removeFiles(path)
		}
	}()
	if err := os.Link(source, path); err != nil {
		return err
	}
	// After a power cut, a record must not vouch for bytes that were never written.
	syncErr := fsutil.Sync(path)
	info, err := os.Lstat(path)
	if err := errors.Join(syncErr, err); err != nil {
		return err
	}
	e := &entry{record: record{file, stampOf(info)}, key: keyOf(file), path: path, info: info, used: time.Now()}
	data, err := json.Marshal(e.record)
	if err == nil {
		err = os.WriteFile(path+recordSuffix, data, 0o600)
	}
	if err != nil {
		return err
	}
	// Two puts of one file may both get here, and their links would keep each other from eviction.
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sameFileLocked(info) != nil {
		removeFiles(path)
		return nil
	}
	c.indexLocked(e)
	return nil
}

// sameFileLocked needs the mutex. It returns nil for a file that the cache does not have.
func (c *Cache) sameFileLocked(info fs.FileInfo) *entry {
	for _, e := range c.byStamp[stampOf(info)] {
		if os.SameFile(e.info, info) {
			return e
		}
	}
	return nil
}

// describe reads the file at path only if the cache does not have it, and then adds it.
func (c *Cache) describe(ctx context.Context, path, name string) (File, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return File{}, err
	}
	if !info.Mode().IsRegular() {
		return File{}, fmt.Errorf("%s is not a regular file", path)
	}
	c.mu.Lock()
	e := c.sameFileLocked(info)
	c.mu.Unlock()
	if e != nil {
		c.markUsed(e)
		return File{name, e.File.Size, e.File.Chunks}, nil
	}
	file, err := Describe(ctx, path)
	if err != nil {
		return File{}, err
	}
	file.Name = name
	return file, c.add(path, file)
}

// find returns the last used file with that content, or nil. It drops those that have been written since they were added.
func (c *Cache) find(key contentKey) *entry {
	for {
		var e *entry
		c.mu.Lock()
		if same := c.byContent[key]; len(same) > 0 {
			e = slices.MaxFunc(same, byUse)
		}
		c.mu.Unlock()
		if e == nil {
			return nil
		}
		if info, err := os.Lstat(e.path); err == nil && stampOf(info) == e.Stamp {
			return e
		}
		c.drop(e)
	}
}

func (c *Cache) drop(e *entry) {
	c.mu.Lock()
	c.unindexLocked(e)
	c.mu.Unlock()
	removeFiles(e.path)
}

func byUse(a, b *entry) int { return a.used.Compare(b.used) }

func (c *Cache) markUsed(e *entry) {
	now := time.Now()
	c.mu.Lock()
	e.used = now
	c.mu.Unlock()
	_ = os.Chtimes(e.path+recordSuffix, time.Time{}, now) // at worst it is evicted sooner
}
