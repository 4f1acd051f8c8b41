package snapshot

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// Previous returns the snapshot from which a running MicroVM was last resumed, which need not exist.
// It takes little space, since the guest has links to the same layers.
func (s *Store) Previous(id string) Snapshot {
	return s.SnapshotAt(filepath.Join(s.Dir, "previous", id))
}

// KeepAsPrevious moves a MicroVM's own snapshot there.
func (s *Store) KeepAsPrevious(id string) error {
	previous := s.Previous(id)
	parent := filepath.Dir(previous.Dir)
	if err := errors.Join(previous.Remove(), os.MkdirAll(parent, 0o700)); err != nil {
		return err
	}
	if err := os.Rename(s.Suspended(id).Dir, previous.Dir); err != nil {
		return err
	}
	return fsutil.Sync(parent)
}

// TakenAt is when the last of its files was written.
func (s Snapshot) TakenAt() (latest time.Time) {
	entries, _ := os.ReadDir(s.Dir) // the restore reports a missing one
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.ModTime().After(latest) {
			latest = info.ModTime()
		}
	}
	return latest
}
