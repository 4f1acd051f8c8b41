package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// move is [os.Rename] across file systems too. It removes nothing until the copy is on disk.
func move(from, to string) error {
	if err := os.Rename(from, to); !errors.Is(err, syscall.EXDEV) {
		return err
	}
	if err := copyTree(from, to); err != nil {
		os.RemoveAll(to)
		return fmt.Errorf("copying %s from another file system: %w\nMake room for the copy, or move it out of the state directory yourself", from, err)
	}
	return os.RemoveAll(from)
}

// copyTree skips FIFOs, sockets and devices, which hold nothing.
func copyTree(from, to string) error {
	dirs := []string{filepath.Dir(filepath.Dir(to)), filepath.Dir(to)}
	from = filepath.Clean(from)
	err := filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		switch copied := to + strings.TrimPrefix(path, from); {
		case err != nil:
			return err
		case entry.IsDir():
			dirs = append(dirs, copied)
			return os.Mkdir(copied, 0o700)
		case entry.Type().IsRegular():
			return copyFile(path, copied)
		case entry.Type() == fs.ModeSymlink:
			target, err := os.Readlink(path)
			if err != nil {
				return err
			}
			return os.Symlink(target, copied)
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, dir := range dirs {
		err = errors.Join(err, fsutil.Sync(dir))
	}
	return err
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	copied, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(fsutil.CopySparse(copied, source), copied.Sync(), copied.Close())
}
