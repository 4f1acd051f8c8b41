package node

import (
	"errors"
	"io/fs"
	"os"

	"github.com/sandpit/sandpit/internal/catalog"
)

// Check implements [catalog.Checker].
func (b zipBuilder) Check(product catalog.Product, dir string) error {
	image, snapshot := Locate(product, dir)
	if err := checkFile(image.Disk, 1); err != nil || !b.Engine.HasSnapshots() {
		return err
	}
	return checkSnapshot(snapshot.Dir)
}

// checkFile wants a regular file that can be opened, of at least that size.
func checkFile(path string, bytes int64) error {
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
