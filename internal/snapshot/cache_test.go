package snapshot

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/gofrs/flock"

	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// addEntry stores one of 1 MiB, last used so many days ago.
func addEntry(t *testing.T, cache Cache, number, days int) *Entry {
	t.Helper()
	content := make([]byte, 1<<20)
	rand.Read(content)
	e := &Entry{Files: testkit.Must(cache.store.NewImage())(t), Number: number}
	testkit.Check(t, errors.Join(os.WriteFile(e.Files.Disk(), content, 0o600), cache.Add(e)))
	e.Release()
	testkit.Check(t, os.Chtimes(filepath.Join(e.Files.Dir, inUseFile), time.Time{}, time.Now().AddDate(0, 0, -days)))
	return e
}

func newStore(t *testing.T) *Store {
	t.Setenv(state.SnapshotBudgetVariable, "")
	return &Store{Dir: t.TempDir(), Home: state.Home(t.TempDir())}
}

func wantCaches(t *testing.T, s *Store, want ...string) {
	t.Helper()
	var got []string
	for _, dir := range fsutil.Subdirs(s.Home.Snapshots()) {
		got = append(got, filepath.Base(dir))
	}
	if !slices.Equal(got, want) {
		t.Errorf("the caches are %v, want %v", got, want)
	}
}

func TestPruningTakesTheLeastRecentlyUsedThatNoOneHolds(t *testing.T) {
	s := newStore(t)
	held := flock.New(filepath.Join(addEntry(t, s.Cache("gvisor", "held"), 1, 9).Files.Dir, inUseFile))
	testkit.Check(t, held.RLock())
	defer held.Close()
	addEntry(t, s.Cache("docker", "other"), 1, 8)
	testkit.Check(t, addEntry(t, s.Cache("gvisor", "revisited"), 1, 7).markUsed())
	addEntry(t, s.Cache("gvisor", "old"), 1, 6)
	recent := s.Cache("gvisor", "recent")
	addEntry(t, recent, 1, 1)

	t.Setenv(state.SnapshotBudgetVariable, "3.5MiB")
	recent.Prune()
	wantCaches(t, s, "docker-other", "gvisor-held", "gvisor-recent", "gvisor-revisited")

	t.Setenv(state.SnapshotBudgetVariable, "0")
	recent.Prune()
	wantCaches(t, s, "docker-other", "gvisor-held")
}

func TestEntriesLongUnusedGoWithinTheBudget(t *testing.T) {
	s := newStore(t)
	addEntry(t, s.Cache("gvisor", "forgotten"), 1, 31)
	kept := s.Cache("gvisor", "kept")
	addEntry(t, kept, 1, 29)
	kept.Prune()
	wantCaches(t, s, "gvisor-kept")
}

func TestAnOlderEntryStaysOnlyWhileItIsHeld(t *testing.T) {
	cache := newStore(t).Cache("gvisor", "app")
	older, latest := addEntry(t, cache, 1, 0), addEntry(t, cache, 2, 0)
	testkit.Check(t, older.Hold())
	cache.Prune()
	if !older.Files.Exists() {
		t.Fatal("an entry that is held was removed")
	}
	older.Release()
	cache.Prune()
	if older.Files.Exists() || cache.Latest().Files != latest.Files {
		t.Errorf("the cache has %v", fsutil.Subdirs(cache.dir))
	}
}

func TestAManifestOfTheFirstReleaseIsRead(t *testing.T) {
	s := newStore(t)
	testkit.WriteTree(t, s.Home.Snapshots(), map[string]string{"gvisor-app/build-1/manifest.json": `{"Number":3,"Recipe":"abc","Product":{"runtime":"x"}}`})
	if got := s.Cache("gvisor", "app").Latest(); got == nil || got.Number != 3 || got.Key != "abc" || string(got.Result) != `{"runtime":"x"}` {
		t.Errorf("got %+v", got)
	}
}
