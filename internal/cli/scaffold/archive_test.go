package scaffold

import (
	"archive/zip"
	"bytes"
	"flag"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

var update = flag.Bool("update", false, "write examples.zip again")

var sources = os.DirFS("../../../examples")

// isStray reports what running or editing an example leaves in its directory, secrets among it.
func isStray(name string) bool {
	if strings.HasPrefix(name, ".") {
		return !slices.Contains([]string{".", ".gitignore", ".dockerignore"}, name)
	}
	return slices.Contains([]string{"node_modules", "package-lock.json", "__pycache__", "chart.png"}, name) || strings.HasSuffix(name, "~") || path.Ext(name) == ".txt"
}

// pack stores no times or modes and does not compress, so that the bytes depend on the files alone.
func pack(t *testing.T) []byte {
	var packed bytes.Buffer
	out := zip.NewWriter(&packed)
	testkit.Check(t, fs.WalkDir(sources, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && isStray(entry.Name()):
			return fs.SkipDir
		case entry.IsDir() || isStray(entry.Name()):
			return nil
		}
		content, err := fs.ReadFile(sources, name)
		testkit.Check(t, err)
		w, err := out.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Store})
		testkit.Check(t, err)
		_, err = w.Write(content)
		return err
	}))
	testkit.Check(t, out.Close())
	return packed.Bytes()
}

func TestArchiveIsCurrent(t *testing.T) {
	if packed := pack(t); *update {
		testkit.Check(t, os.WriteFile("examples.zip", packed, 0o644))
	} else if string(packed) != archive {
		t.Error("examples.zip differs from /examples; run: go generate ./internal/cli/scaffold")
	}
}

func TestEveryExampleIsListed(t *testing.T) {
	configs, err := fs.Glob(sources, "*/"+configFile)
	testkit.Check(t, err)
	for _, config := range configs {
		if _, ok := Find(path.Dir(config)); !ok {
			t.Errorf("All lacks %s", path.Dir(config))
		}
	}
	if len(configs) != len(All) {
		t.Errorf("All has %d examples, and /examples has %d", len(All), len(configs))
	}
}
