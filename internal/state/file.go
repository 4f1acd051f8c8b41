package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// CheckFile fails unless path is a regular file, since opening anything else could block. The error matches [fs.ErrNotExist]
// only if nothing is at path, not even a broken link.
func CheckFile(path string) (fs.FileInfo, error) {
	if _, err := os.Lstat(path); err != nil {
		return nil, err
	}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%s is a link to nothing", path)
	case err == nil && !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return info, err
}

// ReadFile is [os.ReadFile] after [CheckFile].
func ReadFile(path string) ([]byte, error) {
	if _, err := CheckFile(path); err != nil {
		return nil, err
	}
	return os.ReadFile(path)
}

// WriteFile replaces a file atomically, so that neither a reader nor a crash leaves or finds it half written.
func WriteFile(path string, data []byte) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".new-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(data)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// Touch creates an empty file, unless something is already at path.
func Touch(path string) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return file.Close()
}
