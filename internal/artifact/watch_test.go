package artifact

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// watching is a Watch of paths inside root.
type watching struct {
	*testing.T
	root    string
	changes <-chan string
}

func ignoreNothing(string) bool { return false }

func startWatch(t *testing.T, root, dir string, files ...string) watching {
	t.Helper()
	t.Parallel()
	for i, file := range files {
		files[i] = hostPath(root, file)
	}
	changes, err := Watch(t.Context(), []Source{{Dir: hostPath(root, dir)}}, files, ignoreNothing)
	must(t, err)
	return watching{t, root, changes}
}

// expect waits for the next change, which must be to want.
func (w watching) expect(want string) {
	w.Helper()
	select {
	case path := <-w.changes:
		if name, _ := below(w.root, path); name != want {
			w.Fatalf("got a change to %s, want %s", path, want)
		}
	case <-time.After(time.Minute):
		w.Fatalf("no change to %s was reported", want)
	}
}

// edit writes a file and expects it to be the first change, which also shows
// that whatever was done just before was ignored.
func (w watching) edit(name string) {
	w.Helper()
	write(w.T, w.root, name, "edited")
	w.expect(name)
}

func (w watching) rename(from, to string) {
	w.Helper()
	must(w.T, os.Rename(hostPath(w.root, from), hostPath(w.root, to)))
}

func TestWatchFollowsDirectories(t *testing.T) {
	w := startWatch(t, tree(t, "app/src/a staged/b/c"), "app")
	w.edit("app/src/a")

	w.rename("staged", "app/new")
	w.expect("app/new")
	w.edit("app/new/b/c")

	w.rename("app/new", "app/renamed")
	w.expect("app/new")
	w.edit("app/renamed/b/c")

	w.rename("app/renamed", "staged")
	w.expect("app/renamed")
	write(t, w.root, "staged/b/c", "no longer inside")
	w.edit("app/src/a")

	must(t, os.RemoveAll(hostPath(w.root, "app/src")))
	w.expect("app/src/a")
	write(t, w.root, "app/src/", "")
	w.expect("app/src")
	w.edit("app/src/a")
}

func TestWatchSurvivesItsRoot(t *testing.T) {
	w := startWatch(t, tree(t, "staged/app/src/a"), "build/app")
	w.rename("staged", "build")
	w.expect("build/app")
	w.edit("build/app/src/a")

	must(t, os.RemoveAll(hostPath(w.root, "build")))
	w.expect("build/app/src/a")
	write(t, w.root, "build/app/", "")
	w.expect("build/app")
	w.edit("build/app/b")
}

func TestWatchIgnores(t *testing.T) {
	root := tree(t, "venv/app/node_modules/a venv/app/dist/a venv/app/out/keep")
	write(t, root, "venv/app/.dockerignore", "dist\nout\n!out/keep\n*.log")
	w := startWatch(t, root, "venv/app")
	for name := range strings.FieldsSeq("node_modules/a .git/HEAD a.test.js a_test.py dist/a out/a a.log ../beside") {
		write(t, root, "venv/app/"+name, "ignored")
	}
	w.edit("venv/app/out/keep")
	w.edit("venv/app/.dockerignore")
	w.edit("venv/app/dist/a")
}

func TestWatchDoesNotDescendIntoIgnoredDirectories(t *testing.T) {
	base := resolveLinks(tree(t, "app/src/ app/dist/deep/ app/src/node_modules/deep/"))
	root := filepath.Join(base, "app")
	write(t, root, ".dockerignore", "dist\n!src/keep")
	w, err := newWatcher([]Source{{Dir: root}}, nil)
	must(t, err)
	defer w.close()
	got := slices.Sorted(slices.Values(w.notify.WatchList()))
	if want := []string{base, root, filepath.Join(root, "src")}; !slices.Equal(got, want) {
		t.Errorf("watching %q, want %q", got, want)
	}
}

func TestWatchSingleFiles(t *testing.T) {
	w := startWatch(t, tree(t, "app/ serverless.yml"), "app", "serverless.yml", ".env", "vars/dev.yml")
	for range 2 {
		write(t, w.root, "serverless.yml.tmp", "saved by renaming")
		w.rename("serverless.yml.tmp", "serverless.yml")
		w.expect("serverless.yml")
	}
	write(t, w.root, "vars/other.yml", "not watched")
	w.edit(".env")
	w.edit("vars/dev.yml")
}

func TestWatchThroughLinks(t *testing.T) {
	needUnix(t)
	root := tree(t, "real/a shared/Dockerfile shared/env outside/a")
	for link, target := range map[string]string{
		"app": "real", "real/Dockerfile": "../shared/Dockerfile", "real/link": "../outside", ".env": "shared/env",
	} {
		must(t, os.Symlink(target, hostPath(root, link)))
	}
	w := startWatch(t, root, "app", ".env")
	write(t, root, "outside/a", "behind a link")
	w.edit("app/a")
	w.edit("app/Dockerfile")
	w.edit(".env")
}

func TestWatchClosesWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	changes, err := Watch(ctx, []Source{{Dir: t.TempDir()}}, nil, ignoreNothing)
	cancel()
	must(t, err)
	if path, open := <-changes; open {
		t.Errorf("got a change to %s, want a closed channel", path)
	}
}

func TestSettle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		changes, debounced := make(chan string), make(chan string)
		go debounce(changes, debounced, func(path string) bool { return path == "saved" })
		defer close(changes)
		expect := func(want string) {
			t.Helper()
			synctest.Wait()
			var got string
			select {
			case got = <-debounced:
			default:
			}
			if got != want {
				t.Fatalf("got %q, want %q", got, want)
			}
		}

		for _, name := range []string{"a", "b", "c"} {
			changes <- name
			time.Sleep(quietPeriod - time.Millisecond)
			expect("")
		}
		time.Sleep(time.Millisecond)
		expect("a")

		// Two bursts while the receiver is busy make one send.
		for _, name := range []string{"d", "e"} {
			changes <- name
			time.Sleep(2 * quietPeriod)
		}
		expect("d")
		time.Sleep(2 * quietPeriod)
		expect("")

		for _, name := range []string{"temporary", "saved", "backup"} {
			changes <- name
		}
		time.Sleep(savePeriod)
		expect("temporary")

		// More writes show that it was no single save.
		time.Sleep(savePeriod)
		changes <- "saved"
		time.Sleep(quietPeriod - time.Millisecond)
		expect("")
		time.Sleep(time.Millisecond)
		expect("saved")
	})
}

func TestInotifyLimitsNameTheirSetting(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has inotify")
	}
	for errno, want := range map[syscall.Errno]string{
		syscall.ENOSPC: "fs.inotify.max_user_watches", syscall.EMFILE: "fs.inotify.max_user_instances",
	} {
		if err := explainLimit(fmt.Errorf("dir: %w", errno)); !strings.Contains(err.Error(), want) {
			t.Errorf("%v became %q, want it to name %s", errno, err, want)
		}
	}
}
