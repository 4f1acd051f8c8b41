package gvisorpatch

import (
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/sandpit/sandpit/internal/testkit"
)

const original = "package a\n\nconst one = 1\nconst two = 2\n\nvar x int\nvar y int\nvar x int\n"

// change applies one patch and one added file to a module that holds a/a.go, and returns that file.
func change(t *testing.T, hunks, added string) (string, error) {
	t.Helper()
	dir := testkit.WriteTree(t, t.TempDir(), map[string]string{"a/a.go": original})
	failure := applyChanges(fstest.MapFS{
		"gvisor/patches/p.patch": {Data: []byte("The reason.\n- A list in it.\n\n--- a/a/a.go\n+++ b/a/a.go\n" + hunks)},
		"gvisor/_files/" + added: {Data: []byte("package a\n")},
	}, dir)
	content, err := os.ReadFile(filepath.Join(dir, "a/a.go"))
	testkit.Check(t, err)
	if _, err := os.Stat(filepath.Join(dir, added)); err != nil {
		t.Error(err)
	}
	return string(content), failure
}

func TestHunksAreFoundByTheirTextAndNotTheirNumbers(t *testing.T) {
	got, err := change(t, "@@ -90,3 +90,3 @@\n-package a\n+package b\n\n const one = 1\n@@\n var y int\n-var x int\n+var z int\n", "a/new.go")
	testkit.Check(t, err)
	if want := "package b\n\nconst one = 1\nconst two = 2\n\nvar x int\nvar y int\nvar z int\n"; got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestAChangeThatDoesNotFitExactlyIsRefused(t *testing.T) {
	const fits = "@@\n const one = 1\n"
	for name, c := range map[string]struct{ hunks, added, want string }{
		"gone":           {"@@\n-const three = 3\n", "a/new.go", "gvisor/patches/p.patch: a/a.go no longer has these lines:\nconst three = 3"},
		"part of a line": {"@@\n-two = 2\n", "a/new.go", "no longer has"},
		"twice":          {"@@\n-var x int\n", "a/new.go", "more than once"},
		"no context":     {"@@\n+var w int\n", "a/new.go", "more than once"},
		"no hunk":        {"", "a/new.go", "no hunk"},
		"a stray line":   {fits + "const two = 2\n", "a/new.go", "starts with none of"},
		"a file exists":  {fits, "a/a.go", "file exists"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := change(t, c.hunks, c.added)
			if err == nil || got != original {
				t.Fatalf("the error is %v, and the file:\n%s", err, got)
			}
			testkit.Contains(t, err.Error(), c.want)
		})
	}
}
