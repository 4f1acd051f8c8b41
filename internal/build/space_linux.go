package build

import (
	"context"
	"errors"
	"time"

	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

const (
	// lastFreeBytes is what a build must leave on the disk. It is below the limit of a RUN step, whose failure says more.
	lastFreeBytes = 256 << 20
	diskInterval  = 50 * time.Millisecond
)

var errDiskNearlyFull = errors.New("the build was stopped because this machine's disk is nearly full\nMake the image smaller, or free some space with `sandpit disk free`")

// A diskGuard keeps pulls, ADD, COPY and the image's own disk from taking the last of a file system.
type diskGuard struct {
	dir   string
	least int64
}

// newDiskGuard lets a build use three quarters of what is free on a disk that is nearly full already.
func newDiskGuard(dir string) diskGuard {
	free, _ := fsutil.Available(dir) // with no measure there is no limit
	return diskGuard{dir, min(lastFreeBytes, free/4)}
}

func (g diskGuard) exceeded() bool {
	free, err := fsutil.Available(g.dir)
	return err == nil && free < g.least
}

// watch stops the build if it must, and returns when ctx ends.
func (g diskGuard) watch(ctx context.Context, stop context.CancelCauseFunc) {
	for bounded.Sleep(ctx, diskInterval) {
		if g.exceeded() {
			stop(errDiskNearlyFull)
		}
	}
}
