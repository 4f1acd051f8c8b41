//go:build unix

package tree

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sandpit/sandpit/internal/guest/exclude"
	"github.com/sandpit/sandpit/internal/testkit"
)

// asUser gives a test a directory, and takes away root's right to ignore modes.
func asUser(t *testing.T) string {
	if os.Geteuid() == 0 {
		if err := syscall.Seteuid(65534); err != nil {
			testkit.Skip(t, "it needs a second user")
		}
		t.Cleanup(func() { testkit.Check(t, syscall.Seteuid(0)) })
	}
	dir := t.TempDir()
	t.Cleanup(func() { chmodDirectories(t, dir, 0o700) })
	return dir
}

func chmodDirectories(t *testing.T, top string, mode fs.FileMode) {
	testkit.Check(t, filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			err = os.Chmod(path, mode)
		}
		return err
	}))
}

func built(t *testing.T, dir, script string) string {
	testkit.Check(t, os.MkdirAll(dir, 0o755))
	testkit.Check(t, Unpack(dir, nil, scripted(script)))
	return dir
}

func excluding(t *testing.T, patterns ...string) *exclude.List {
	return testkit.Must(exclude.New(patterns))(t)
}

func checkNames(t *testing.T, dir, want string) {
	t.Helper()
	if got := strings.Join(slices.Sorted(maps.Keys(contents(t, dir)))[1:], " "); got != want {
		t.Errorf("there is %s\n    want %s", got, want)
	}
}

var errCut = errors.New("cut")

func thenCut(source Source) Source {
	return func(sink Sink) error { return errors.Join(source(sink), errCut) }
}

func TestAPathMayChangeItsType(t *testing.T) {
	kinds := map[string]string{
		"file": "f top/x %s", "empty": "d top/x\nf top/%s y", "directory": "f top/x/sub/%s y",
		"link to a file": "l top/x ../../outside/%s", "link to a directory": "l top/x ../../outside\nf top/%s y",
	}
	for oldKind, oldScript := range kinds {
		for newKind, newScript := range kinds {
			t.Run(oldKind+" to "+newKind, func(t *testing.T) {
				base := asUser(t)
				outside := built(t, base+"/outside", "f old kept\nf new kept")
				target, source := built(t, base+"/target", fmt.Sprintf(oldScript, "old")), built(t, base+"/source", fmt.Sprintf(newScript, "new"))
				chmodDirectories(t, target+"/top", 0o555)
				chmodDirectories(t, source+"/top", 0o555)
				before, untouched := contents(t, target), contents(t, outside)
				options := Options{Top: "top", Retype: true, Delete: true}

				if err := options.Unpack(target, thenCut(Walk(source+"/top", "top"))); !errors.Is(err, errCut) {
					t.Fatal(err)
				}
				after := contents(t, target)
				for name, was := range before {
					if after[name] == "" || strings.HasPrefix(was, "dir") != strings.HasPrefix(after[name], "dir") {
						t.Errorf("a failed copy turned %s from %q to %q", name, was, after[name])
					}
				}

				testkit.Check(t, options.Unpack(target, Walk(source+"/top", "top")))
				if got, want := contents(t, target), contents(t, source); !maps.Equal(got, want) {
					t.Errorf("got %q, want %q", got, want)
				}
				if mode := testkit.Must(os.Stat(target + "/top"))(t).Mode().Perm(); mode != 0o555 || !maps.Equal(contents(t, outside), untouched) {
					t.Errorf("the mode is now %s, and outside there is %q", mode, contents(t, outside))
				}
			})
		}
	}
}

func TestReadOnlyDirectoriesAreWrittenAndKeepTheirModes(t *testing.T) {
	target := built(t, asUser(t)+"/target", "f a/b/f old\nf a/gone/f old\nf a/half/f old\nf a/half/kept old")
	chmodDirectories(t, target, 0o500)
	testkit.Check(t, os.Chmod(target+"/a/b", 0))
	testkit.Check(t, Options{Delete: true, Exclude: excluding(t, "**/kept")}.Unpack(target, scripted("d .\nf new x\nf a/b/f new")))
	for name, want := range map[string]fs.FileMode{".": 0o500, "a": 0o500, "a/b": 0, "a/half": 0o500} {
		if got := testkit.Must(os.Stat(filepath.Join(target, name)))(t).Mode().Perm(); got != want {
			t.Errorf("%s has the mode %s, want %s", name, got, want)
		}
	}
	testkit.Check(t, os.Chmod(target+"/a/b", 0o700))
	checkNames(t, target, "a a/b a/b/f a/half a/half/kept new")

	if err := Unpack(target, nil, scripted("f other x")); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("a read-only destination that is no part of the copy gave %v", err)
	}
}

func TestDelete(t *testing.T) {
	const old = "f beside x\nf top/a x\nf top/b.log x\nf top/d/c x\nf top/d/e.log x\nf top/build/out x\nf top/build/keep x\nl top/way ../../outside"
	for name, c := range map[string]struct {
		script   string
		patterns []string
		want     string
		refusal  string
	}{
		"all":                 {script: "d top", want: "beside top"},
		"only what is gone":   {script: "f top/d/c y\nf top/n y", want: "beside top top/d top/d/c top/n"},
		"at the top":          {script: "d top", patterns: []string{"*.log", "/build/"}, want: "beside top top/b.log top/build top/build/keep top/build/out"},
		"at any depth":        {script: "d top", patterns: []string{"**/*.log"}, want: "beside top top/b.log top/d top/d/e.log"},
		"an exception":        {script: "d top", patterns: []string{"build", "!build/keep"}, want: "beside top top/build top/build/out"},
		"sent all the same":   {script: "d top\nf top/build y\nf top/new.log y", patterns: []string{"build", "new.log"}, want: "beside top top/build top/build/keep top/build/out"},
		"nothing was sent":    {},
		"a neighbour":         {script: "d top\nf beside y", refusal: "not asked for"},
		"over the excluded":   {script: "f top/d y", patterns: []string{"**/*.log"}, refusal: "e.log, which is excluded"},
		"over the top":        {script: "l top /", patterns: []string{"build"}, refusal: "build, which is excluded"},
		"under the excluded":  {script: "f top/a/x y", patterns: []string{"a", "!a/x"}, refusal: "top/a, which is excluded"},
		"over its own parent": {script: "d top/d\nl top/d ../../outside", refusal: "is a directory"},
		"there and back":      {script: "l top/d ../../outside\nd top/d", refusal: "is a link"},
	} {
		t.Run(name, func(t *testing.T) {
			base := t.TempDir()
			outside, target := built(t, base+"/outside", "f secret kept"), built(t, base+"/target", old)
			before, source := contents(t, target), scripted(c.script)
			if c.script == "" {
				source = func(Sink) error { return nil }
			}
			err := Options{Top: "top", Exclude: excluding(t, c.patterns...), Retype: true, Delete: true}.Unpack(target, source)
			if (err == nil) != (c.refusal == "") || !strings.Contains(fmt.Sprint(err), c.refusal) {
				t.Errorf("got %v, want %q", err, c.refusal)
			}
			if c.want != "" {
				checkNames(t, target, c.want)
			} else if after := contents(t, target); !maps.Equal(after, before) {
				t.Errorf("got %q, want %q", after, before)
			}
			checkNames(t, outside, "secret")
		})
	}
}

func TestDeleteLeavesPipes(t *testing.T) {
	target := built(t, t.TempDir(), "f d/f x")
	testkit.Check(t, syscall.Mkfifo(target+"/d/pipe", 0o600))
	testkit.Check(t, Options{Delete: true}.Unpack(target, scripted("d .")))
	if left := testkit.Must(os.ReadDir(target + "/d"))(t); len(left) != 1 || left[0].Name() != "pipe" {
		t.Errorf("it left %v", left)
	}
}

func TestDeleteReachesAnyDepth(t *testing.T) {
	deep := strings.Repeat("a/", 300)
	target := built(t, t.TempDir(), "f "+deep+"f x\nf b/"+deep+"f x\nf c x")
	testkit.Check(t, Options{Retype: true, Delete: true, Exclude: excluding(t, "c")}.Unpack(target, scripted("f a x")))
	checkNames(t, target, "a c")
}

func TestAWalkDoesNotOpenWhatIsExcluded(t *testing.T) {
	base := asUser(t)
	source := built(t, base+"/source", "f a x\nf a.log x\nf locked/f x\nf build/out x\nf build/sub/keep x\nf d/build x")
	testkit.Check(t, errors.Join(os.Chmod(source+"/locked", 0), os.Chmod(source+"/a.log", 0)))
	target := built(t, base+"/target", "d .")
	testkit.Check(t, Unpack(target, nil, WalkExcept(source, "build", excluding(t, "*.log", "locked", "build", "!build/*/keep"))))
	checkNames(t, target+"/build", "a build build/sub build/sub/keep d d/build")
}

// FuzzMirror checks that no stream reaches outside the top, or takes what is excluded, and that one which fails deletes nothing.
func FuzzMirror(f *testing.F) {
	for _, script := range scripts {
		f.Add(script)
	}
	for _, script := range []string{"f d x", "l d ../outside\nd d/e", "d way\nf way/secret x", "d old\nl old/a ../../outside\nd old/a\no x", "h d old\nh kept old"} {
		f.Add(script)
	}
	f.Fuzz(func(t *testing.T, script string) {
		base := t.TempDir()
		outside := built(t, base+"/outside", "f secret kept")
		target := built(t, base+"/target", "f old x\nf d/f x\nf e/kept mine\nf kept mine\nl way ../outside")
		before := contents(t, target)
		err := Options{Exclude: excluding(t, "**/kept"), Retype: true, Delete: true}.Unpack(target, scripted(script))
		after := contents(t, target)
		for name, was := range before {
			if strings.HasSuffix(name, "kept") && after[name] != was || err != nil && after[name] == "" {
				t.Errorf("%s went from %q to %q (%v)", name, was, after[name], err)
			}
		}
		if got := contents(t, outside); len(got) != 2 || got["secret"] != "file kept" {
			t.Errorf("outside there is now %q", got)
		}
	})
}
