package scaffold

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sandpit/sandpit/internal/testkit"
)

// readTree gives each directory as an empty file.
func readTree(t *testing.T, dir string) map[string]string {
	tree := map[string]string{}
	testkit.Check(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, err error) error {
		content, _ := os.ReadFile(filepath.Join(dir, name))
		tree[name] = string(content)
		return err
	}))
	return tree
}

func TestCreateChangesOnlyTheServiceName(t *testing.T) {
	for _, example := range All {
		dir := filepath.Join(t.TempDir(), "new", "My Shop")
		_, err := example.Create(dir)
		testkit.Check(t, err)
		files, err := example.files()
		testkit.Check(t, err)
		got := readTree(t, dir)
		if !strings.HasPrefix(got[configFile], "service: my-shop\n") || got["README.md"] == "" {
			t.Errorf("%s has no README.md, or this configuration:\n%s", example.Name, got[configFile])
		}
		for _, f := range files {
			want := string(f.content)
			if f.path == configFile {
				_, rest, _ := strings.Cut(want, "\n")
				want = "service: my-shop\n" + rest
			}
			if got[f.path] != want {
				t.Errorf("%s/%s differs:\n%s", example.Name, f.path, cmp.Diff(want, got[f.path]))
			}
		}
	}
}

func TestRefusalChangesNothing(t *testing.T) {
	// A file named app is met only after other files have been written.
	for _, obstacle := range []string{"serverless.yml", "serverless.json", "app/server.mjs", "app"} {
		dir := testkit.WriteTree(t, t.TempDir(), map[string]string{obstacle: "mine"})
		before := readTree(t, dir)
		if _, err := All[0].Create(dir); !strings.Contains(fmt.Sprint(err), obstacle) {
			t.Errorf("with %s in the way: %v", obstacle, err)
		}
		if diff := cmp.Diff(before, readTree(t, dir)); diff != "" {
			t.Errorf("with %s in the way:\n%s", obstacle, diff)
		}
	}
}

func TestOwnReadmeIsKept(t *testing.T) {
	dir := testkit.WriteTree(t, t.TempDir(), map[string]string{"README.md": "mine"})
	created, err := All[0].Create(dir)
	testkit.Check(t, err)
	if tree := readTree(t, dir); tree["README.md"] != "mine" || tree[configFile] == "" || fmt.Sprint(created.Kept) != "[README.md]" {
		t.Errorf("kept %v, and left %v", created.Kept, tree)
	}
}

func TestServiceName(t *testing.T) {
	for dir, want := range map[string]string{
		"shop": "shop", "Café_au.lait": "cafe-au-lait", "3d": "service-3d", "x": "service-x", "/": "service", "店": "service",
		"null": "service-null", "a-directory-with-this-long-a-name": "a-directory-with-this-long",
	} {
		if got := serviceName(dir); got != want {
			t.Errorf("%q gives %q, want %q", dir, got, want)
		}
	}
}
