package fsutil

import (
	"errors"
	"io/fs"
	"path/filepath"
)

// Size returns the space that a file or a tree takes: holes take none, and
// hard links count once. With an error it is the size of what could be read.
func Size(path string) (bytes int64, err error) {
	counted := map[uint64]bool{}
	_ = filepath.WalkDir(path, func(_ string, entry fs.DirEntry, walkErr error) error {
		var info fs.FileInfo
		if walkErr == nil {
			info, walkErr = entry.Info()
		}
		if walkErr == nil {
			bytes += spaceOf(info, counted)
		} else if err == nil && !errors.Is(walkErr, fs.ErrNotExist) { // files come and go meanwhile
			err = walkErr
		}
		return nil
	})
	return bytes, err
}
