//go:build linux

package runstep

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

const (
	// reserveBytes is what a step must leave on the disk, for the records and snapshots of others.
	reserveBytes = 512 << 20
	diskInterval = 50 * time.Millisecond
)

// ErrDisk is matched by the failure of a step that was stopped for the space that it took.
var ErrDisk = errors.New("it was stopped")

// limitDisk returns a context that ends when the step takes too much of the disk. It
// polls, because a step writes to the host's files, which have no quota.
func limitDisk(ctx context.Context, ctr *container, limit int64) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if limit == 0 {
		return ctx, cancel
	}
	disk := filepath.Dir(ctr.dir)       // the bundle itself is in memory
	before, _ := fsutil.Available(disk) // this fails only once the build is over
	pids := ctr.pids
	go func() {
		for bounded.Sleep(ctx, diskInterval) {
			// Others use the same disk, so a drop in free space does not by itself show that the step wrote it.
			switch free, _ := fsutil.Available(disk); {
			case before-free > limit && writtenBytes(pids) > limit:
				cancel(fmt.Errorf("%w after writing more than %d MiB", ErrDisk, limit>>20))
			case free < min(reserveBytes, before/2):
				cancel(fmt.Errorf("%w because this machine's disk is nearly full", ErrDisk))
			}
		}
	}()
	return ctx, cancel
}

// writtenBytes errs on the side of too much.
func writtenBytes(pids []int) (total int64) {
	for _, pid := range pids {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/io", pid))
		_, counter, _ := strings.Cut(string(text), "\nwrite_bytes: ")
		var n int64
		if _, err := fmt.Sscan(counter, &n); err != nil {
			return 1 << 62
		}
		total += n
	}
	return total
}
