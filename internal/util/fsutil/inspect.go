package fsutil

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Size returns the space that files or trees take: holes take none, and
// hard links count once. With an error it is the size of what could be read.
func Size(paths ...string) (bytes int64, err error) {
	counted := map[uint64]bool{}
	count := func(_ string, entry fs.DirEntry, walkErr error) error {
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
	}
	for _, path := range paths {
		_ = filepath.WalkDir(path, count)
	}
	return bytes, err
}

// CheckFile fails unless path is a regular file that can be opened and has at least that many bytes.
func CheckFile(path string, bytes int64) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() || info.Size() < bytes {
		return &fs.PathError{Op: "check", Path: path, Err: errors.New("it is not the whole file")}
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return file.Close()
}

// Subdirs returns the paths of the directories in parent, which need not exist.
func Subdirs(parent string) []string {
	entries, _ := os.ReadDir(parent)
	var dirs []string
	for _, entry := range entries {
		if entry.IsDir() {
			dirs = append(dirs, filepath.Join(parent, entry.Name()))
		}
	}
	return dirs
}
