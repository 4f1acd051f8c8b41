package snapshot

import (
	"os"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// Image is the files of one version of an image: a root file system, and a snapshot of its app.
type Image struct {
	Dir   string
	store *Store
}

// ImageAt returns the image in a directory, which need not be in the store's layout.
func (s *Store) ImageAt(dir string) Image { return Image{dir, s} }

// Disk is the path of the root file system.
func (i Image) Disk() string { return filepath.Join(i.Dir, "disk") }

// Snapshot is empty under a runtime that has no snapshots.
func (i Image) Snapshot() Snapshot { return i.store.SnapshotAt(filepath.Join(i.Dir, "snapshot")) }

// Create makes its directory, if there is none.
func (i Image) Create() error { return os.MkdirAll(i.Dir, 0o700) }

// Sync must succeed before a record may point to the image.
func (i Image) Sync() error { return i.store.sync(i.Dir) }

// LinkDiskTo gives another image the same root file system.
func (i Image) LinkDiskTo(to Image) error { return os.Link(i.Disk(), to.Disk()) }

// MoveTo renames the image, and syncs it there.
func (i Image) MoveTo(to Image) error {
	if err := os.MkdirAll(filepath.Dir(to.Dir), 0o700); err != nil {
		return err
	}
	if err := os.Rename(i.Dir, to.Dir); err != nil {
		return err
	}
	return to.Sync()
}

// Check is [Snapshot.Check] for all of its files.
func (i Image) Check() error {
	if err := fsutil.CheckFile(i.Disk(), 1); err != nil {
		return err
	}
	return i.Snapshot().Check()
}

// Exists reports whether its directory does.
func (i Image) Exists() bool { return exists(i.Dir) }

// DiskBytes is zero if there is no root file system.
func (i Image) DiskBytes() int64 {
	info, err := os.Stat(i.Disk())
	if err != nil {
		return 0
	}
	return info.Size()
}

// Remove frees its files, and anything else that its build made. A repeat is safe.
func (i Image) Remove() error {
	if i.store.FreeDiskImage != nil {
		if err := i.store.FreeDiskImage(i.Disk()); err != nil {
			return err
		}
	}
	return os.RemoveAll(i.Dir)
}
