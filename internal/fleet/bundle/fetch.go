package bundle

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/sandpit/sandpit/internal/util/fault"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// FetchImage makes imageDir as [Cache.FetchSnapshot] makes its directory. First it adds the image's programs to programsRoot,
// unless that has a directory for their release, which it never touches.
func (c *Cache) FetchImage(ctx context.Context, id, imageDir, programsRoot string) error {
	download, err := c.open(ctx, id)
	if err != nil {
		return err
	}
	image := download.filesWhere(func(f File) bool { return !f.inPrograms() })
	if !slices.ContainsFunc(image, func(f File) bool { return f.Name == DiskName }) {
		return fault.Invalid.Errorf("Bundle %s is not an image: it has no disk.", id)
	}
	var targets []target
	if programs := download.filesWhere(File.inPrograms); len(programs) > 0 {
		prefix := path.Dir(programs[0].Name)
		dir := filepath.Join(programsRoot, path.Base(prefix))
		if _, err := os.Lstat(dir); err != nil {
			targets = append(targets, target{dir: dir, prefix: prefix + "/", files: programs, anyWillDo: true})
		}
	}
	return c.fetch(ctx, download, append(targets, target{dir: imageDir, files: image, subdir: snapshotDir}))
}

// FetchSnapshot makes dir, whole and synced or not at all, of hard links to the cache's files.
// If dir already holds just those files it succeeds, and if it holds others it fails with [fs.ErrExist].
func (c *Cache) FetchSnapshot(ctx context.Context, id, dir string) error {
	download, err := c.open(ctx, id)
	if err != nil {
		return err
	}
	files := download.filesWhere(File.InSnapshot)
	if len(files) == 0 {
		return fault.Invalid.Errorf("Bundle %s has no snapshot.", id)
	}
	return c.fetch(ctx, download, []target{{dir: dir, prefix: snapshotDir + "/", files: files}})
}

func (c *Cache) open(ctx context.Context, id string) (Download, error) {
	download, err := c.options.Store.Open(ctx, id)
	if err != nil {
		return Download{}, err
	}
	return download, download.Manifest.Check()
}

func (d Download) filesWhere(keep func(File) bool) []File {
	return slices.DeleteFunc(slices.Clone(d.Manifest.Files), func(f File) bool { return !keep(f) })
}

// target is a directory to make, with files whose names lose a prefix.
type target struct {
	dir, prefix, subdir string
	files               []File
	// anyWillDo accepts a directory that someone else has made meanwhile.
	anyWillDo bool
}

func (t target) pathIn(dir string, file File) string {
	return filepath.Join(dir, filepath.FromSlash(strings.TrimPrefix(file.Name, t.prefix)))
}

func (c *Cache) fetch(ctx context.Context, download Download, targets []target) error {
	files := map[contentKey]File{}
	for _, target := range targets {
		for _, file := range target.files {
			files[keyOf(file)] = file
		}
	}
	c.want(files, 1)
	var lacking []File
	defer func() {
		c.want(files, -1)
		if len(lacking) > 0 {
			c.Trim()
		}
	}()
	var bytes int64
	for key, file := range files {
		if c.find(key) == nil {
			lacking, bytes = append(lacking, file), bytes+file.StoredBytes()
		}
	}
	if len(lacking) > 0 {
		if err := c.makeRoom(bytes); err != nil {
			return err
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelChunks)
	for _, file := range lacking {
		group.Go(func() error { return c.awaitDownload(ctx, file, download.Gets) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, target := range targets {
		if err := c.place(target); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cache) want(files map[contentKey]File, change int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key := range files {
		if c.wanted[key] += change; c.wanted[key] == 0 {
			delete(c.wanted, key)
		}
	}
}

// place makes a target from files that the cache has.
func (c *Cache) place(t target) error {
	staging, err := os.MkdirTemp(c.partialDir(), "")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	parent := filepath.Dir(t.dir)
	if err := errors.Join(os.MkdirAll(filepath.Join(staging, t.subdir), 0o700), os.MkdirAll(parent, 0o700)); err != nil {
		return err
	}
	for _, file := range t.files {
		e := c.find(keyOf(file))
		if e == nil {
			return fmt.Errorf("the cache's copy of %s changed while it was being fetched", file.Name)
		}
		c.markUsed(e)
		if err := os.Link(e.path, t.pathIn(staging, file)); err != nil {
			return err
		}
	}
	if err := fsutil.SyncTree(staging); err != nil {
		return err
	}
	_ = syscall.Rmdir(t.dir) // only if it is there, and empty
	if err := os.Rename(staging, t.dir); errors.Is(err, fs.ErrExist) {
		if !t.anyWillDo && !c.isPlaced(t) {
			return fmt.Errorf("%s holds other files than the bundle's: %w", t.dir, fs.ErrExist)
		}
	} else if err != nil {
		return err
	}
	return errors.Join(fsutil.Sync(parent), fsutil.Sync(filepath.Dir(parent))) // the parent may be new too
}

// isPlaced reports whether the target's directory has its files, and no others.
func (c *Cache) isPlaced(t target) bool {
	expected := map[string]contentKey{}
	for _, file := range t.files {
		expected[t.pathIn(t.dir, file)] = keyOf(file)
	}
	var matched int
	err := filepath.Walk(t.dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || info.IsDir() {
			return err
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if e := c.sameFileLocked(info); e == nil || e.key != expected[path] {
			return fs.ErrExist
		}
		matched++
		return nil
	})
	return err == nil && matched == len(expected)
}
