package fsutil

import (
	"errors"
	"io/fs"
	"os"
)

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
