package catalog

import (
	"context"
	"os"
	"time"

	"github.com/sandpit/sandpit/internal/util/bounded"
)

// cleanupTimeout is how long a call waits for its temporary files to be removed. The removal goes on after it.
const cleanupTimeout = time.Second

// An Upload receives the zip of a [Deployment]. It is not safe for concurrent use.
type Upload struct {
	c    *Catalog
	ctx  context.Context
	file *os.File
	// taken is set once a build has the file.
	taken bool
}

// NewUpload refuses if a build could not start, or the disk has no room for that many bytes. The caller must close the upload.
func (c *Catalog) NewUpload(ctx context.Context, bytes int64) (*Upload, error) {
	return write(ctx, c, func(w *writer) (*Upload, error) {
		if err := c.admitBuild(); err != nil {
			return nil, err
		}
		if err := c.checkRoom(bytes); err != nil {
			return nil, err
		}
		file, err := c.options.Snapshots.NewUpload()
		if err != nil {
			return nil, err
		}
		if err := w.commitInMemory(func() {}); err != nil {
			file.Close()
			os.Remove(file.Name())
			return nil, err
		}
		return &Upload{c: c, ctx: ctx, file: file}, nil
	})
}

// Write fails if the disk is too full or too slow. After an error it may still read p, and must not be called again.
func (u *Upload) Write(p []byte) (int, error) {
	ctx, cancel := context.WithTimeoutCause(u.ctx, writeTimeout, errSlowDisk)
	defer cancel()
	err := bounded.Wait(ctx, func() error {
		if err := u.c.checkRoom(int64(len(p))); err != nil {
			return err
		}
		_, err := u.file.Write(p)
		return err
	})
	if err != nil {
		return 0, err
	}
	return len(p), nil
}

// Open reads what has been written. The file can still be read after Close.
func (u *Upload) Open() (*os.File, error) { return os.Open(u.file.Name()) }

// Close removes the zip, unless Deploy has taken it.
func (u *Upload) Close() {
	bounded.WaitAtMost(cleanupTimeout, func() {
		u.file.Close()
		if !u.taken {
			os.Remove(u.file.Name())
		}
	})
}
