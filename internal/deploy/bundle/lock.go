package bundle

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

const lockRetry = 50 * time.Millisecond

// lockDir waits until no other process uses the package in dir. It fails only if ctx ends.
func lockDir(ctx context.Context, dir string, note func(string, ...any)) (*flock.Flock, error) {
	// The directory is its own lock, so no file shows in the package.
	lock := flock.New(dir, flock.SetFlag(os.O_RDONLY))
	if runtime.GOOS == "windows" { // which locks only files
		lock = flock.New(filepath.Join(os.TempDir(), fmt.Sprintf("sandpit-%.12x.lock", sha256.Sum256([]byte(strings.ToLower(dir))))))
	}
	locked, err := lock.TryLock()
	if err == nil && !locked {
		note("Waiting for another sandpit, which is using %s", dir)
		_, err = lock.TryLockContext(ctx, lockRetry)
		if ctx.Err() != nil {
			return nil, errors.Join(ctx.Err(), lock.Close())
		}
	}
	// Some network file systems cannot lock a directory. Uploads are still checked.
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		note("Warning: %s cannot be locked, so run one sandpit in it at a time: %v", dir, err)
	}
	return lock, nil
}

// Release lets other processes replace the bundle's files. It may be called again, and on nil.
func (b *Bundle) Release() {
	if b != nil {
		_ = b.lock.Close() // at worst, it ends with the process
	}
}
