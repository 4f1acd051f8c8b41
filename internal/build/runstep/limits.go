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
	// lastFreeBytes is what a step must leave on the disk, for the records and snapshots of others.
	lastFreeBytes = 512 << 20
	diskInterval  = 50 * time.Millisecond
)

// ErrDisk is matched by the failure of a step that was stopped for the space that it took.
var ErrDisk = errors.New("it was stopped")

// limitDisk returns a context that ends when the sandbox takes too much of the disk.
// Its files are the host's own, on which there is no quota to set.
func limitDisk(ctx context.Context, box *sandbox, limit int64) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if limit == 0 {
		return ctx, cancel
	}
	disk := filepath.Dir(box.dir)       // the bundle itself is in memory
	before, _ := fsutil.Available(disk) // this fails only once the build is over
	pids := box.pids
	go func() {
		for bounded.Sleep(ctx, diskInterval) {
			// Others use the same disk, so the loss alone does not show whose it is.
			switch free, _ := fsutil.Available(disk); {
			case before-free > limit && writtenBytes(pids) > limit:
				cancel(fmt.Errorf("%w after writing more than %d MiB", ErrDisk, limit>>20))
			case free < min(lastFreeBytes, before/2):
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
