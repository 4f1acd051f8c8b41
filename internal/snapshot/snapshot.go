package snapshot

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// Snapshot is a guest's memory and written files. The runtime fills Dir between
// Create and Sync, and nothing changes those files afterwards.
type Snapshot struct {
	Dir   string
	store *Store
}

// SnapshotAt returns a snapshot outside the store's layout, such as a copy for a backup.
func (s *Store) SnapshotAt(dir string) Snapshot { return Snapshot{dir, s} }

// Create makes its directory, if there is none.
func (s Snapshot) Create() error { return os.MkdirAll(s.Dir, 0o700) }

// Sync must succeed before a record may point to the snapshot.
func (s Snapshot) Sync() error { return s.store.sync(s.Dir) }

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

// Exists reports whether its directory does.
func (s Snapshot) Exists() bool { return exists(s.Dir) }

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
