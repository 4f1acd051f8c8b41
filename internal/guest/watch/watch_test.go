//go:build linux

package watch

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/exclude"
	"github.com/sandpit/sandpit/internal/testkit"
)

func start(t *testing.T, recursive bool, files map[string]string) *Watcher {
	dir := testkit.WriteTree(t, t.TempDir()+"/top", files)
	t.Chdir(dir)
	w := testkit.Must(Start(dir, recursive, testkit.Must(exclude.New([]string{"**/skipped"}))(t)))(t)
	t.Cleanup(w.Close)
	return w
}

// expect checks the events that have come from some changes. It marks their end with one of its own.
func expect(t *testing.T, w *Watcher, changed error, want string) {
	t.Helper()
	testkit.Check(t, errors.Join(changed, os.Symlink("x", "mark"), os.Remove("mark")))
	var got []string
	for !slices.Contains(got, "remove mark") {
		for _, event := range testkit.Must(w.Next())(t) {
			if event.IsDir {
				event.Path += "/"
			}
			got = append(got, string(event.Change)+" "+event.Path)
		}
	}
	if got := strings.Join(slices.Compact(got[:len(got)-2]), ", "); got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
}

func write(name string) error { return os.WriteFile(name, []byte("x"), 0o644) }

func TestOneDirectory(t *testing.T) {
	w := start(t, false, map[string]string{"sub/old": ""})
	expect(t, w, errors.Join(write("a"), write("sub/b"), write("skipped"), os.Chmod("a", 0o600), os.Rename("a", "b"), os.Remove("b"), os.Mkdir("d", 0o755)),
		"create a, write a, chmod a, rename a, create b, remove b, create d/")
}

func TestATreeIsFollowedAsItChanges(t *testing.T) {
	w := start(t, true, map[string]string{"a/b/old": "", "a/skipped/old": ""})
	outside := testkit.WriteTree(t, t.TempDir(), map[string]string{"in/deep/f": ""})
	expect(t, w, errors.Join(write("a/b/f"), write("a/skipped/f"), os.Remove("a/b/old")), "create a/b/f, write a/b/f, remove a/b/old")
	expect(t, w, os.Rename("a", "c"), "rename a/, create c/, create c/b/, create c/b/f")
	expect(t, w, os.Remove("c/b/f"), "remove c/b/f")
	expect(t, w, os.Rename(outside+"/in", "in"), "create in/, create in/deep/, create in/deep/f")
	expect(t, w, os.Rename("c", outside+"/c"), "rename c/")
	expect(t, w, os.Symlink(outside, "link"), "create link")
	expect(t, w, errors.Join(write(outside+"/c/b/f"), write(outside+"/f")), "")
	expect(t, w, os.RemoveAll("in"), "remove in/deep/f, remove in/deep/, remove in/")
}

func TestItEndsWithItsDirectory(t *testing.T) {
	w := start(t, true, map[string]string{"f": ""})
	testkit.Check(t, os.RemoveAll(w.top)) // which is still this process's directory
	var last guest.FileEvent
	events, err := w.Next()
	for ; err == nil; events, err = w.Next() {
		last = events[len(events)-1]
	}
	if last != (guest.FileEvent{Change: guest.Removed, Path: ".", IsDir: true}) || guest.FailureOf(err).Missing != guest.MissingPath {
		t.Errorf("it ended with %+v and %v", last, err)
	}
}

func TestAKernelOverflowIsReportedAndTheTreeStillWatched(t *testing.T) {
	t.Chdir(t.TempDir())
	w := testkit.Must(open(".", true, nil))(t)
	defer w.Close()
	testkit.Check(t, errors.Join(os.Mkdir("unseen", 0o755), w.handle(-1, unix.IN_Q_OVERFLOW, "")))
	if _, isWatched := w.descriptors["unseen"]; !isWatched || testkit.Must(w.Next())(t)[0].Change != guest.Lost {
		t.Errorf("it watches %v", w.descriptors)
	}
}

func TestASlowReaderIsToldWhatItLost(t *testing.T) {
	q := newQueue()
	for i := range 100_000 {
		q.put(guest.FileEvent{Change: guest.Created, Path: fmt.Sprintf("%0100d", i)})
	}
	if q.bytes > maxQueuedBytes+eventBytes {
		t.Errorf("it holds %d bytes", q.bytes)
	}
	got := slices.Clone(testkit.Must(q.take())(t))
	later := guest.FileEvent{Change: guest.Removed, Path: "later"}
	q.put(later)
	for got[len(got)-1] != later {
		got = append(got, testkit.Must(q.take())(t)...)
	}
	if lost := slices.Index(got, guest.FileEvent{Change: guest.Lost}); lost != len(got)-2 || got[lost-1].Path != fmt.Sprintf("%0100d", lost-1) {
		t.Errorf("the loss is event %d of %d", lost, len(got))
	}
}
