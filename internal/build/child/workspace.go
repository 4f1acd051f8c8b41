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
	// temporaryPrefix starts the name of each directory that holds one build's temporary cache. Earlier releases use it too.
	temporaryPrefix = "side-"
	lockInterval    = 50 * time.Millisecond
)

// A workspace is a locked directory for one build's cache and scratch files.
type workspace struct {
	dir       string
	lock      *flock.Flock
	temporary bool
}

// openWorkspace takes the persistent cache if it comes free within the wait, and
// otherwise a temporary one. BuildKit's databases serve only one process.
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

	progress("another build still has the cache, so this one runs every step without it")
	for number := 1; ; number++ {
		space := workspace{dir: filepath.Join(dir, fmt.Sprint(temporaryPrefix, number)), temporary: true}
		space.lock = temporaryLock(space.dir)
		locked, err := space.lock.TryLock()
		if err != nil {
			return space, err
		}
		if locked {
			return space, errors.Join(os.RemoveAll(space.dir), os.Mkdir(space.dir, 0o700))
		}
	}
}

// temporaryLock is a file next to its directory, so it survives the directory's removal.
func temporaryLock(dir string) *flock.Flock { return flock.New(dir + ".lock") }

// removeIdleTemporaries removes the temporary caches that no build has locked.
func removeIdleTemporaries(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), temporaryPrefix) {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		lock := temporaryLock(path)
		locked, lockErr := lock.TryLock()
		if locked {
			lockErr = errors.Join(os.RemoveAll(path), lock.Close())
		}
		err = errors.Join(err, lockErr)
	}
	return err
}
