package build

import (
	"context"
	"errors"
	"time"

	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

const (
	// reserveBytes is what a build must leave on the disk. It is below the limit of a RUN step, whose error is more specific.
	reserveBytes = 256 << 20
	diskInterval = 50 * time.Millisecond
)

var errDiskNearlyFull = errors.New("the build was stopped because this machine's disk is nearly full\nMake the image smaller, or free some space with `sandpit disk free`")

// A diskGuard keeps pulls, ADD, COPY and the image's disk from filling a file system.
type diskGuard struct {
	dir     string
	minFree int64
}

// newDiskGuard lets a build use three quarters of what is free on a disk that is nearly full already.
func newDiskGuard(dir string) diskGuard {
	free, _ := fsutil.Available(dir) // if this fails, there is no limit
	return diskGuard{dir, min(reserveBytes, free/4)}
}

func (g diskGuard) exceeded() bool {
	free, err := fsutil.Available(g.dir)
	return err == nil && free < g.minFree
}

// watch stops the build if it must, and returns when ctx ends.
func (g diskGuard) watch(ctx context.Context, stop context.CancelCauseFunc) {
	for bounded.Sleep(ctx, diskInterval) {
		if g.exceeded() {
			stop(errDiskNearlyFull)
		}
	}
}
