//go:build linux

package child

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

const (
	// sidePrefix starts the names of side directories, each of which has the temporary cache of one build.
	sidePrefix   = "side-"
	lockInterval = 50 * time.Millisecond
)

// A workspace is a locked directory for one build's cache and scratch files.
type workspace struct {
	dir  string
	lock *flock.Flock
	side bool
}

// openWorkspace takes the lasting cache if it comes free within the wait, and
// otherwise a side directory. BuildKit's databases serve only one process.
func openWorkspace(ctx context.Context, dir string, wait time.Duration, progress func(string)) (workspace, error) {
	lock := flock.New(filepath.Join(dir, lockName))
	if locked, err := lock.TryLock(); locked || err != nil {
		return workspace{dir: dir, lock: lock}, err
	}
	progress("waiting for another build")
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	if locked, err := lock.TryLockContext(waiting, lockInterval); locked || waiting.Err() == nil {
		return workspace{dir: dir, lock: lock}, err
	}

	progress("another build still has the cache, so this one runs every step afresh")
	for number := 1; ; number++ {
		side := workspace{dir: filepath.Join(dir, fmt.Sprint(sidePrefix, number)), side: true}
		side.lock = sideLock(side.dir)
		locked, err := side.lock.TryLock()
		if err != nil {
			return side, err
		}
		if locked {
			return side, errors.Join(os.RemoveAll(side.dir), os.Mkdir(side.dir, 0o700))
		}
	}
}

// sideLock is beside its directory, and outlasts it.
func sideLock(dir string) *flock.Flock { return flock.New(dir + ".lock") }

// removeIdleSides removes the side directories that no build has locked.
func removeIdleSides(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), sidePrefix) {
			continue
		}
		side := filepath.Join(dir, entry.Name())
		lock := sideLock(side)
		locked, lockErr := lock.TryLock()
		if locked {
			lockErr = errors.Join(os.RemoveAll(side), lock.Close())
		}
		err = errors.Join(err, lockErr)
	}
	return err
}
