package snapshot

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// Snapshot is a guest's memory and written files. The runtime fills Dir between
// Create and Sync, and nothing changes those files afterwards.
type Snapshot struct{ directory }

// SnapshotAt returns a snapshot outside the store's layout, such as a copy for a backup.
func (s *Store) SnapshotAt(dir string) Snapshot { return Snapshot{directory{dir, s}} }

// LinkTo makes a synced copy that shares its files.
func (s Snapshot) LinkTo(to Snapshot) error {
	entries, err := os.ReadDir(s.Dir)
	if err := errors.Join(err, to.Create()); err != nil {
		return err
	}
	for _, entry := range entries {
		if err := os.Link(filepath.Join(s.Dir, entry.Name()), filepath.Join(to.Dir, entry.Name())); err != nil {
			return err
		}
	}
	return to.Sync()
}

// Check quickly finds a file that is missing or incomplete. Checksums are left to the restore, since they take time.
func (s Snapshot) Check() error {
	if s.store.CheckFiles == nil {
		return nil
	}
	return s.store.CheckFiles(s.Dir)
}

// Bytes is the size of its files, less their holes.
func (s Snapshot) Bytes() (bytes int64) {
	entries, _ := os.ReadDir(s.Dir) // the restore reports a missing one
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			allocated, _ := fsutil.Size(filepath.Join(s.Dir, entry.Name()))
			bytes += min(info.Size(), allocated)
		}
	}
	return bytes
}

// Remove succeeds if there is nothing to remove.
func (s Snapshot) Remove() error { return os.RemoveAll(s.Dir) }

// Image is the files of one version of an image: a root file system, and a snapshot of its app.
type Image struct{ directory }

// ImageAt returns the image in a directory, which need not be in the store's layout.
func (s *Store) ImageAt(dir string) Image { return Image{directory{dir, s}} }

// Disk is the path of the root file system.
func (i Image) Disk() string { return filepath.Join(i.Dir, "disk") }

// Snapshot is empty under a runtime that has no snapshots.
func (i Image) Snapshot() Snapshot { return i.store.SnapshotAt(filepath.Join(i.Dir, "snapshot")) }

// LinkDiskTo gives another image the same root file system.
func (i Image) LinkDiskTo(to Image) error { return os.Link(i.Disk(), to.Disk()) }

// LinkTo makes a synced copy that shares its files.
func (i Image) LinkTo(to Image) error {
	if err := i.Snapshot().LinkTo(to.Snapshot()); err != nil {
		return err
	}
	if err := i.LinkDiskTo(to); err != nil {
		return err
	}
	return to.Sync()
}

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
