package bundle

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sync/errgroup"
)

// sharedDownload is one file on its way, which goes on for as long as some fetch waits for it.
type sharedDownload struct {
	cancel context.CancelFunc
	done   chan struct{}
	err    error
	// waiters is guarded by the cache's mutex.
	waiters int
}

// awaitDownload returns when the cache has the file.
func (c *Cache) awaitDownload(ctx context.Context, file File, gets map[string]Request) error {
	key := keyOf(file)
	c.mu.Lock()
	if len(c.byContent[key]) > 0 {
		c.mu.Unlock()
		return nil
	}
	d := c.downloads[key]
	if d == nil {
		shared, cancel := context.WithCancel(context.WithoutCancel(ctx))
		d = &sharedDownload{cancel: cancel, done: make(chan struct{})}
		c.downloads[key] = d
		go func() {
			defer close(d.done)
			d.err = c.download(shared, file, gets)
		}()
	}
	d.waiters++
	c.mu.Unlock()

	var err error
	select {
	case <-d.done:
		err = d.err
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	c.mu.Lock()
	d.waiters--
	isLast := d.waiters == 0
	if isLast {
		delete(c.downloads, key)
	}
	c.mu.Unlock()
	if isLast {
		d.cancel()
		<-d.done
	}
	return err
}

func (c *Cache) download(ctx context.Context, file File, gets map[string]Request) error {
	partial, err := os.CreateTemp(c.partialDir(), "")
	if err != nil {
		return err
	}
	defer os.Remove(partial.Name())
	defer partial.Close()
	if err := partial.Truncate(file.Size); err != nil {
		return err
	}
	local := c.localChunks(file)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelChunks)
	for _, chunk := range file.Chunks {
		group.Go(func() error {
			if err := context.Cause(ctx); err != nil {
				return err
			}
			if from := local[chunk.SHA256]; from.entry != nil {
				if copied, err := from.copyTo(partial, file.Size, chunk); copied || err != nil {
					return err
				}
			}
			get, ok := gets[chunk.SHA256]
			if !ok {
				return fmt.Errorf("the gateway gave no URL for chunk %s of %s", chunk.SHA256, file.Name)
			}
			return c.transfers.download(ctx, get, partial, file, chunk)
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if file.IsExecutable() {
		if err := partial.Chmod(0o555); err != nil {
			return err
		}
	}
	if err := partial.Close(); err != nil { // a program that is open for writing cannot be run
		return err
	}
	return c.add(partial.Name(), file)
}

// localChunk is a chunk of one of the cache's files.
type localChunk struct {
	entry  *entry
	offset int64
}

// localChunks finds those of a file that others have too, as two versions of a disk do.
func (c *Cache) localChunks(file File) map[string]localChunk {
	found := map[string]localChunk{}
	for _, chunk := range file.Chunks {
		found[chunk.SHA256] = localChunk{}
	}
	for _, e := range c.entries() {
		for _, chunk := range e.File.Chunks {
			if _, isNeeded := found[chunk.SHA256]; isNeeded {
				found[chunk.SHA256] = localChunk{e, chunk.Offset}
			}
		}
	}
	return found
}

// copyTo reports false if the source has gone or is damaged, and the chunk must be downloaded after all.
func (l localChunk) copyTo(to *os.File, size int64, chunk Chunk) (copied bool, err error) {
	from, err := os.Open(l.entry.path)
	if err != nil {
		return false, nil
	}
	defer from.Close()
	err = unpackOrWipe(to, size, chunk, newPacker(from, l.entry.File.Size, l.offset))
	if _, isDisk := errors.AsType[fileError](err); isDisk {
		return false, err
	}
	return err == nil, nil
}
