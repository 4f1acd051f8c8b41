package fsutil

import (
	"errors"
	"io/fs"
	"os"
)

// CheckFile wants a regular file that can be opened, of at least that size.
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
