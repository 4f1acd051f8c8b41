package bundle

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sync/errgroup"
)

// source is a file to put, and its name in the bundle.
type source struct{ path, name string }

// PutImage stores an image with the one directory of programs that its snapshot needs, and returns the committed bundle.
func (c *Cache) PutImage(ctx context.Context, imageDir, programs string) (id string, err error) {
	sources, err := sourcesIn(filepath.Join(imageDir, snapshotDir), snapshotDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // not every runtime has snapshots
		return "", err
	}
	sources = append(sources, source{filepath.Join(imageDir, DiskName), DiskName})
	if programs != "" {
		more, err := sourcesIn(programs, path.Join(programsDir, filepath.Base(programs)))
		if err != nil {
			return "", err
		}
		sources = append(sources, more...)
	}
	return c.put(ctx, sources)
}

// PutSnapshot stores a snapshot, and returns the committed bundle.
func (c *Cache) PutSnapshot(ctx context.Context, dir string) (id string, err error) {
	sources, err := sourcesIn(dir, snapshotDir)
	if err != nil {
		return "", err
	}
	return c.put(ctx, sources)
}

func sourcesIn(dir, prefix string) (sources []source, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		sources = append(sources, source{filepath.Join(dir, entry.Name()), path.Join(prefix, entry.Name())})
	}
	return sources, err
}

func (c *Cache) put(ctx context.Context, sources []source) (id string, err error) {
	defer c.Trim()
	manifest := Manifest{Files: make([]File, len(sources))}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelChunks)
	for i, source := range sources {
		group.Go(func() (err error) {
			manifest.Files[i], err = c.describe(groupCtx, source.path, source.name)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return "", err
	}
	if err := manifest.Check(); err != nil {
		return "", err
	}
	upload, err := c.options.Store.Begin(ctx, manifest)
	if err != nil {
		return "", err
	}
	if err := c.upload(ctx, sources, manifest, upload); err != nil {
		return "", err
	}
	if err := c.options.Store.Commit(ctx, upload.ID); err != nil {
		return "", err
	}
	return upload.ID, nil
}

func (c *Cache) upload(ctx context.Context, sources []source, manifest Manifest, upload Upload) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelChunks)
	sent := map[string]bool{}
	for i, file := range manifest.Files {
		for _, chunk := range file.Chunks {
			put, isLacking := upload.Puts[chunk.SHA256]
			if !isLacking || sent[chunk.SHA256] {
				continue
			}
			sent[chunk.SHA256] = true
			group.Go(func() error {
				opened, err := os.Open(sources[i].path)
				if err != nil {
					return err
				}
				defer opened.Close()
				return c.transfers.upload(ctx, put, opened, file.Size, chunk)
			})
		}
	}
	return group.Wait()
}
