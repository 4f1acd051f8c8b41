// Package guestdir removes the directories of guests that are processes of this machine.
package guestdir

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/host/cgroup"
	"github.com/sandpit/sandpit/internal/runtime/host/process"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

var errStuck = fmt.Errorf("the guest was not freed within %s: is the disk stuck?", bounded.ReleaseTimeout)

// CgroupRecord is the file that names the cgroup of the guest in dir.
func CgroupRecord(dir string) string { return filepath.Join(dir, "cgroup.json") }

// Remove removes what an ended guest leaves. Its directory stays for another try if its cgroup does.
func Remove(dir string) error {
	if err := cgroup.Load(CgroupRecord(dir)).Remove(); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}

// Clear is Remove for a guest that may still run, whichever process started it. It kills before it writes to the disk.
func Clear(dir string) (ran bool, err error) {
	found, err := process.Find(dir)
	if err != nil && !errors.Is(err, process.ErrGone) {
		found, err = process.Search(dir)
	}
	if errors.Is(err, process.ErrGone) {
		found = process.Ended()
	} else if err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeoutCause(context.Background(), bounded.ReleaseTimeout, errStuck)
	defer cancel()
	return err == nil, bounded.Wait(ctx, func() error {
		found.Kill()
		return Remove(dir)
	})
}

// Lost clears the directory of a guest that is certainly gone, and returns the error for that.
func Lost(dir string, cause error) error {
	return errors.Join(fmt.Errorf("%w: %w", runtime.ErrLost, cause), Remove(dir))
}

// ClearAll clears the guests in parent except those in keep, and says how many ran.
func ClearAll(parent string, keep []string) (ended int, failure error) {
	entries, _ := os.ReadDir(parent) // it need not exist
	for _, entry := range entries {
		if slices.Contains(keep, entry.Name()) {
			continue
		}
		ran, err := Clear(filepath.Join(parent, entry.Name()))
		failure = errors.Join(failure, err)
		if ran {
			ended++
		}
	}
	return ended, failure
}
