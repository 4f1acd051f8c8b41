// Package fsutil syncs, copies, measures and checksums files.
package fsutil

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// Sync makes a file's contents, or a directory's names, survive a power cut.
func Sync(path string) error {
	flags := os.O_RDONLY
	if runtime.GOOS == "windows" { // it syncs only files, and only those open for writing
		if info, err := os.Stat(path); err != nil || info.IsDir() {
			return err
		}
		flags = os.O_WRONLY
	}
	file, err := os.OpenFile(path, flags, 0)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// SyncTree syncs a directory, all that it holds, and its own name.
func SyncTree(dir string) error {
	err := filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return Sync(path)
	})
	return errors.Join(err, Sync(filepath.Dir(dir)))
}
