//go:build unix

package mcp

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/guest/tree"
	"github.com/sandpit/sandpit/internal/testkit"
)

// sharedFolder has a file, and a link to a directory beside it.
func sharedFolder(t *testing.T) (shared folder, beside string) {
	dir := t.TempDir()
	testkit.WriteTree(t, dir, map[string]string{"shared/src/main": "ours", "private/key": "secret"})
	testkit.Check(t, os.Symlink("../private", filepath.Join(dir, "shared", "link")))
	return folder(filepath.Join(dir, "shared")), filepath.Join(dir, "private")
}

func TestOnlyWhatIsInTheFolderIsRead(t *testing.T) {
	shared, beside := sharedFolder(t)
	for given, allowed := range map[string]bool{
		".": true, "src/main": true, "src/../src/": true, string(shared) + "/src": true,
		"": false, "..": false, "../private/key": false, beside: false, string(shared) + "2": false, "link": false, "link/key": false, "link/.": false,
	} {
		name, err := shared.relative(given)
		if err == nil {
			_, _, err = shared.source(name)
		}
		if (err == nil) != allowed {
			t.Errorf("%q: %v", given, err)
		}
	}
}

func unpack(shared folder, name string, entries ...tree.Entry) (copyOutOutput, error) {
	return shared.unpack(func(sink tree.Sink) error {
		for _, entry := range entries {
			if err := sink(entry, strings.NewReader("theirs")); err != nil {
				return err
			}
		}
		return nil
	}, ".", name, func(below string) bool { return below == "excluded" })
}

func file(name string) tree.Entry {
	return tree.Entry{Name: name, Kind: tree.File, Mode: 0o666, Size: 6}
}

func link(name, target string) tree.Entry {
	return tree.Entry{Name: name, Kind: tree.Symlink, Target: target}
}

func TestWhatCouldActOnTheHostIsLeftOut(t *testing.T) {
	shared, _ := sharedFolder(t)
	out, err := unpack(shared, "out", file("a/file"), file("excluded"), link("a/up", "../../src/main"), link("here", "."),
		link("absolute", "/etc"), link("above", "../.."), link("chained", "here/../.."), link("hooks", "../.git/hooks"),
		tree.Entry{Name: ".git", Kind: tree.Directory}, file(".git/config"), file("a/.GIT"))
	testkit.Check(t, err)
	var written []string
	testkit.Check(t, fs.WalkDir(os.DirFS(string(shared)), "out", func(name string, _ fs.DirEntry, err error) error {
		written = append(written, name)
		return err
	}))
	if got := strings.Join(written, " "); got != "out out/a out/a/file out/a/up out/here" || out.Files != 1 || len(out.Skipped) != 6 {
		t.Errorf("wrote %s, and said %+v", got, out)
	}
	if mode := testkit.Must(os.Stat(string(shared) + "/out/a/file"))(t).Mode(); mode != 0o644 {
		t.Errorf("the mode is %s", mode)
	}
}

func TestACopyOutIsRefusedIfItWouldLeaveTheFolderOrLoseADirectory(t *testing.T) {
	shared, beside := sharedFolder(t)
	huge := file("huge")
	huge.Size = maxCopyOutBytes + 1
	for _, c := range []struct {
		name  string
		entry tree.Entry
	}{
		{"link", file("key")}, {".", file("link/key")}, {"src", file("../../private/key")}, {".git/hooks", file("pre-commit")},
		{".", file("src")}, {".", huge}, {".", tree.Entry{Name: "hard", Kind: tree.HardLink, Target: "link/key"}},
	} {
		if _, err := unpack(shared, c.name, c.entry); err == nil {
			t.Errorf("%+v was taken", c)
		}
	}
	for path, want := range map[string]string{beside + "/key": "secret", string(shared) + "/src/main": "ours"} {
		testkit.Contains(t, string(testkit.Must(os.ReadFile(path))(t)), want)
	}
}
