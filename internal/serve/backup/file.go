package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// partialPattern names an archive that is being written. Its writer holds a lock on it.
const partialPattern = ".sandpit-backup-*.partial"

// WriteFile is [Write] to a private file, which appears whole or not at all.
func WriteFile(ctx context.Context, home state.Home, path string, replace bool, options Options) (Summary, error) {
	if err := checkTarget(path, replace); err != nil {
		return Summary{}, err
	}
	dir := filepath.Dir(path)
	clearPartials(dir)
	file, err := os.CreateTemp(dir, partialPattern)
	if err != nil {
		return Summary{}, fmt.Errorf("cannot write in %s: %w", dir, errors.Unwrap(err))
	}
	defer file.Close()
	defer os.Remove(file.Name())
	_ = tryLock(file) // where there are no locks, clearPartials gets none either

	summary, err := Write(ctx, home, file, options)
	if err != nil {
		return Summary{}, err
	}
	if err := file.Sync(); err != nil {
		return Summary{}, err
	}
	// A hard link never replaces a file, even one created a moment ago. Not every file system supports links.
	if os.Link(file.Name(), path) != nil {
		if err := checkTarget(path, replace); err != nil {
			return Summary{}, err
		}
		if err := os.Rename(file.Name(), path); err != nil {
			return Summary{}, err
		}
	}
	return summary, fsutil.Sync(dir)
}

func checkTarget(path string, replace bool) error {
	switch info, err := os.Lstat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file\nName a new file, or - for standard output", path)
	case !replace:
		return fmt.Errorf("%s exists already\nName a new file, or replace that one with --force", path)
	}
	return nil
}

// clearPartials removes what killed backups left in dir.
func clearPartials(dir string) {
	partials, _ := fs.Glob(os.DirFS(dir), partialPattern) // the pattern is valid
	for _, name := range partials {
		path := filepath.Join(dir, name)
		info, err := os.Lstat(path)
		if err != nil || !info.Mode().IsRegular() {
			continue
		}
		if info.Size() == 0 && time.Since(info.ModTime()) < time.Minute { // its writer may be about to lock it
			continue
		}
		if file, err := os.OpenFile(path, os.O_RDWR, 0); err == nil {
			if tryLock(file) == nil {
				os.Remove(path)
			}
			file.Close()
		}
	}
}
