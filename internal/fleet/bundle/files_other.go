//go:build !linux

package bundle

import (
	"io/fs"
	"os"
)

// Workers run only on Linux. Elsewhere these give the right bytes, but save neither time nor space.

func extents(_ *os.File, size int64, each func(offset, length int64) error) error {
	return each(0, size)
}

func wipe(file *os.File, offset, length int64) error {
	_, err := file.WriteAt(make([]byte, length), offset)
	return err
}

func hasOtherLinks(fs.FileInfo) bool { return false }
