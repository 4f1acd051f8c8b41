package snapshot

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// keptUnused also bounds the Docker runtime's images, whose space is not ours to measure.
const keptUnused = 30 * 24 * time.Hour

// Usage is the space that one [Entry] takes.
type Usage struct {
	Dir, Runtime string
	Bytes        int64
	LastUsed     time.Time
}

// CacheUsage lists the entries of every cache, least recently used first.
func CacheUsage(home state.Home) []Usage {
	var found []Usage
	for _, cache := range fsutil.Subdirs(home.Snapshots()) {
		runtime, _, _ := strings.Cut(filepath.Base(cache), "-")
		for _, dir := range fsutil.Subdirs(cache) {
			usage := Usage{Dir: dir, Runtime: runtime}
			usage.Bytes, _ = fsutil.Size(dir) // it may be going
			if info, err := os.Stat(filepath.Join(dir, inUseFile)); err == nil {
				usage.LastUsed = info.ModTime()
			}
			found = append(found, usage)
		}
	}
	slices.SortStableFunc(found, func(a, b Usage) int { return a.LastUsed.Compare(b.LastUsed) })
	return found
}

// Evict removes the cache's entry in dir, unless some process holds it.
func (s *Store) Evict(dir string) (removed bool, err error) {
	lock := flock.New(filepath.Join(dir, inUseFile))
	defer lock.Close()
	free, err := lock.TryLock()
	if errors.Is(err, fs.ErrNotExist) { // another process was first
		return true, nil
	}
	if !free {
		return false, err
	}
	if s.ImageAt(dir).Remove() != nil {
		lock.Close() // Windows removes no file that is open
		if err := s.ImageAt(dir).Remove(); err != nil {
			return false, err
		}
	}
	_ = os.Remove(filepath.Dir(dir)) // only if it is empty
	return true, nil
}

// evictBeyondBudget removes a runtime's entries that are long unused, and the least recently used until the rest fit.
func (s *Store) evictBeyondBudget(runtime string) {
	budgets, err := state.ReadBudgets()
	if err != nil { // opening the state directory reports it
		return
	}
	entries := slices.DeleteFunc(CacheUsage(s.Home), func(u Usage) bool { return u.Runtime != runtime })
	var total int64
	for _, entry := range entries {
		total += entry.Bytes
	}
	for _, entry := range entries {
		if total <= budgets.Snapshots && time.Since(entry.LastUsed) < keptUnused {
			break
		}
		if removed, _ := s.Evict(entry.Dir); removed {
			total -= entry.Bytes
		}
	}
}
