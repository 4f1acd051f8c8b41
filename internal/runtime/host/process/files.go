//go:build linux

package process

import (
	"errors"
	"os"
)

// Files gathers files to close together, and the errors from opening them.
type Files struct {
	files []*os.File
	Err   error
}

// Add returns file.
func (f *Files) Add(file *os.File, err error) *os.File {
	if f.Err = errors.Join(f.Err, err); file != nil {
		f.files = append(f.files, file)
	}
	return file
}

// Close closes them all.
func (f *Files) Close() {
	for _, file := range f.files {
		file.Close()
	}
}

// UnnamedFile makes a file in dir whose space is freed when its last holder ends, however that happens.
func UnnamedFile(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, "unnamed-")
	if err != nil {
		return nil, err
	}
	return file, os.Remove(file.Name())
}
