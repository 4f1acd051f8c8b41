package tree

import (
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

// files gives empty files, and none of their parents.
func files(names ...string) Source {
	return func(sink Sink) error {
		for _, name := range names {
			if err := sink(Entry{Name: name, Kind: File, Mode: 0o644}, strings.NewReader("")); err != nil {
				return err
			}
		}
		return nil
	}
}

// allocations stands for work: each step of a path that is given to a system call takes one.
func allocations(work func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int(after.Mallocs - before.Mallocs)
}

func TestWorkIsLinear(t *testing.T) {
	deep := func(n int) string { return strings.Repeat("a/", n) }
	shapes := map[string]func(n, i int) string{
		"one deep path":               func(n, _ int) string { return deep(n) + "f" },
		"siblings in a deep place":    func(n, i int) string { return fmt.Sprint(deep(n), i) },
		"a file at each level, down":  func(_, i int) string { return deep(i) + "f" },
		"a branch at each level, up":  func(n, i int) string { return deep(n-i) + "b/f" },
		"several deep paths, in turn": func(n, i int) string { return fmt.Sprint(i*4/n, "/", deep(n), "f") },
	}
	for name, shape := range shapes {
		t.Run(name, func(t *testing.T) {
			work := func(n int) int {
				var names []string
				for i := range n {
					names = append(names, shape(n, i))
				}
				first, second := t.TempDir(), t.TempDir()
				return allocations(func() {
					testkit.Check(t, Unpack(first, nil, files(names...)))
					testkit.Check(t, Unpack(second, nil, Walk(first, ".")))
				})
			}
			if small, large := work(40), work(200); large > 7*small {
				t.Errorf("5 times the size took %d times the work", large/small)
			}
		})
	}
}

func TestTheDeepestTreeIsCopiedWithFewDescriptors(t *testing.T) {
	// Its path is longer than the system takes, once that of the directory is added.
	name := strings.Repeat("a/", MaxNameBytes/2-1) + "f"
	first, second := t.TempDir(), t.TempDir()
	testkit.Check(t, Unpack(first, nil, files(name)))

	var last Entry
	testkit.Check(t, Unpack(second, nil, func(sink Sink) error {
		return Walk(first, ".")(func(entry Entry, content io.Reader) error {
			last = entry
			err := sink(entry, content)
			if entry.Kind != File {
				return err
			}
			open, _ := os.ReadDir("/proc/self/fd") // where there is one
			if len(open) > 256 {
				t.Errorf("%d descriptors are open", len(open))
			}
			return err
		})
	}))
	root := testkit.Must(os.OpenRoot(second))(t)
	defer root.Close()
	if info := testkit.Must(root.Stat(name))(t); last.Name != name || info.Mode().Perm()&0o600 != 0o600 {
		t.Errorf("the last entry has a name of %d bytes, and the mode %s", len(last.Name), info.Mode())
	}
}
