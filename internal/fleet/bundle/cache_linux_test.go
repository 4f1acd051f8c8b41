package bundle

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/util/fault"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

func TestAnImageArrivesWithItsHolesAndPrograms(t *testing.T) {
	store := newStore(t)
	from := testkit.WriteTree(t, t.TempDir(), map[string]string{
		"image/snapshot/layers": "index", "image/snapshot/empty": "", "image/snapshot/sandpit-runsc": "program",
		"programs/ab12/sandpit-runsc": "program", "programs/ab12/init.erofs": "init",
	})
	writeSparse(t, filepath.Join(from, "image/disk"), 3*ChunkSpan+5, map[int64]string{
		7: random(2 * groupBytes), ChunkSpan - 3: "across", 2 * ChunkSpan: "\x00\x00", 3*ChunkSpan + 2: "end",
	})
	id := testkit.Must(store.newCache(t).PutImage(t.Context(), filepath.Join(from, "image"), filepath.Join(from, "programs/ab12")))(t)
	checkCount(t, "uploads", &store.puts, 6)

	to := t.TempDir()
	testkit.Check(t, store.newCache(t).FetchImage(t.Context(), id, filepath.Join(to, "image"), filepath.Join(to, "programs")))
	for _, name := range []string{"image/disk", "image/snapshot/layers", "image/snapshot/empty", "image/snapshot/sandpit-runsc", "programs/ab12/sandpit-runsc", "programs/ab12/init.erofs"} {
		checkEqual(t, filepath.Join(from, name), filepath.Join(to, name))
		if mode := testkit.Must(os.Stat(filepath.Join(to, name)))(t).Mode(); (mode&0o111 != 0) != (name == "programs/ab12/sandpit-runsc") {
			t.Errorf("%s has the mode %s", name, mode)
		}
	}
	if space := testkit.Must(fsutil.Size(to))(t); space > 2<<20 {
		t.Errorf("the image takes %d bytes", space)
	}

	store.gets.Store(0)
	own := testkit.WriteTree(t, t.TempDir(), map[string]string{"ab12/init.erofs": "init of its own"})
	testkit.Check(t, store.newCache(t).FetchImage(t.Context(), id, filepath.Join(to, "again"), own))
	checkCount(t, "downloads on a worker that has the programs", &store.gets, 5)
	testkit.Contains(t, string(testkit.Must(os.ReadFile(filepath.Join(own, "ab12/init.erofs")))(t)), "of its own")
}

func TestOnlyWhatIsLackingMoves(t *testing.T) {
	store, ctx := newStore(t), t.Context()
	first, second := store.newCache(t), store.newCache(t)
	old := testkit.WriteTree(t, t.TempDir(), map[string]string{"layer-1": random(9000)})
	oldID := testkit.Must(first.PutSnapshot(ctx, old))(t)
	if !isSameInode(t, "layer-1", old, fetched(t, first, oldID)) {
		t.Error("a file that was put came back as another inode")
	}
	checkCount(t, "downloads on the same worker", &store.gets, 0)

	moved := fetched(t, second, oldID)
	testkit.WriteTree(t, moved, map[string]string{"layer-2": random(9000)})
	store.puts.Store(0)
	newID := testkit.Must(second.PutSnapshot(ctx, moved))(t)
	checkCount(t, "uploads of the next generation", &store.puts, 1)

	store.gets.Store(0)
	restarted := testkit.Must(OpenCache(first.options))(t)
	if !isSameInode(t, "layer-1", old, fetched(t, restarted, newID)) {
		t.Error("a restart lost the inode")
	}
	checkCount(t, "downloads of the next generation", &store.gets, 1)
}

func TestAKnownFileIsNotReadAgainUnlessItIsWritten(t *testing.T) {
	store := newStore(t)
	cache, dir := store.newCache(t), testkit.WriteTree(t, t.TempDir(), map[string]string{"layer": "one"})
	id, path := testkit.Must(cache.PutSnapshot(t.Context(), dir))(t), filepath.Join(dir, "layer")
	written := testkit.Must(os.Stat(path))(t).ModTime()
	for i, mtime := range []time.Time{written, written.Add(time.Second)} {
		testkit.Check(t, errors.Join(os.WriteFile(path, []byte("two"), 0), os.Chtimes(path, mtime, mtime)))
		store.puts.Store(0)
		testkit.Must(cache.PutSnapshot(t.Context(), dir))(t)
		checkCount(t, "uploads", &store.puts, int32(i))
	}
	testkit.Contains(t, string(testkit.Must(os.ReadFile(filepath.Join(fetched(t, cache, id), "layer")))(t)), "one")
}

func TestChunksOfOtherFilesAreCopied(t *testing.T) {
	store := newStore(t)
	cache, start := store.newCache(t), random(9000)
	for _, downloads := range []int32{2, 1} {
		dir := t.TempDir()
		writeSparse(t, filepath.Join(dir, "layer"), ChunkSpan+9, map[int64]string{0: start, ChunkSpan: random(9)})
		to := fetched(t, cache, testkit.Must(store.newCache(t).PutSnapshot(t.Context(), dir))(t))
		checkEqual(t, filepath.Join(dir, "layer"), filepath.Join(to, "layer"))
		checkCount(t, "downloads", &store.gets, downloads)
	}
}

func TestFetchesShareADownloadThatOutlivesTheFirst(t *testing.T) {
	store := newStore(t)
	cache, id, release := store.newCache(t), store.putFiles(t, map[string]string{"layer": "pages"}), make(chan struct{})
	cache.transfers.stall = time.Hour
	store.setIntercept(func(http.ResponseWriter, *http.Request) bool { <-release; return false })
	ctx, cancel := context.WithCancel(t.Context())
	dirs, results := []string{t.TempDir(), t.TempDir(), t.TempDir()}, make(chan error)
	for i, ctx := range []context.Context{ctx, t.Context(), t.Context()} {
		go func() { results <- cache.FetchSnapshot(ctx, id, dirs[i]) }()
		testkit.Eventually(t, "the fetch waits", func() bool {
			cache.mu.Lock()
			defer cache.mu.Unlock()
			d := cache.downloads[keyOf(store.manifests[id].Files[0])]
			return d != nil && d.waiters == i+1
		})
	}
	cancel()
	if err := <-results; !errors.Is(err, context.Canceled) {
		t.Errorf("the cancelled fetch got %v", err)
	}
	close(release)
	testkit.Check(t, errors.Join(<-results, <-results))
	checkCount(t, "downloads", &store.gets, 1)
	if !isSameInode(t, "layer", dirs[1], dirs[2]) {
		t.Error("the fetches got different inodes")
	}
}

func TestATargetIsNeverReplaced(t *testing.T) {
	store := newStore(t)
	cache, id := store.newCache(t), store.putFiles(t, map[string]string{"layer": "one"})
	dir := fetched(t, cache, id)
	testkit.Check(t, cache.FetchSnapshot(t.Context(), id, dir))
	if err := cache.FetchSnapshot(t.Context(), store.putFiles(t, map[string]string{"layer": "two"}), dir); !errors.Is(err, fs.ErrExist) {
		t.Errorf("a fetch over another snapshot got %v", err)
	}
	if err := cache.FetchImage(t.Context(), id, t.TempDir(), t.TempDir()); !fault.Invalid.Has(err) {
		t.Errorf("a snapshot passed for an image: %v", err)
	}
}

func TestEviction(t *testing.T) {
	const size = 100 << 10
	store := newStore(t)
	cache := testkit.Must(OpenCache(Options{Dir: t.TempDir(), BudgetBytes: 5 * size / 2, Store: store}))(t)
	var ids []string
	for range 4 {
		ids = append(ids, store.putFiles(t, map[string]string{"layer": random(size)}))
	}
	inUse := fetched(t, cache, ids[0])
	for _, i := range []int{1, 2, 3, 1} {
		testkit.Check(t, os.RemoveAll(fetched(t, cache, ids[i])))
	}
	cache.Trim()
	for i, want := range []bool{true, true, false, true} {
		if got := cache.find(keyOf(store.manifests[ids[i]].Files[0])) != nil; got != want {
			t.Errorf("file %d is kept: %t", i, got)
		}
	}

	full := errors.New("the disk is full")
	cache.options.CheckRoom = func(int64) error { return full }
	fetched(t, cache, ids[0])
	if err := cache.FetchSnapshot(t.Context(), ids[2], t.TempDir()); !errors.Is(err, full) {
		t.Errorf("without room, a fetch got %v", err)
	}
	if left := cache.entries(); len(left) != 1 || !isSameInode(t, "layer", inUse, fetched(t, cache, ids[0])) {
		t.Errorf("the search for room left %d files, want the one in use", len(left))
	}
}

func TestWhatACrashLeftIsRemoved(t *testing.T) {
	dir := testkit.WriteTree(t, t.TempDir(), map[string]string{
		"partial/1": "x", "files/A": "no record", "files/B.json": "{}", "files/C": "x", "files/C.json": "",
	})
	testkit.Must(OpenCache(Options{Dir: dir, BudgetBytes: 1 << 30}))(t)
	if left := testkit.Must(filepath.Glob(filepath.Join(dir, "*", "*")))(t); len(left) > 0 {
		t.Errorf("%s are left", left)
	}
}
