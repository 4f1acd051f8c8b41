package build_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/build/buildspec"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestANamedParentKeepsTheLineNumbers(t *testing.T) {
	dir := testkit.WriteTree(t, t.TempDir(), map[string]string{"Dockerfile": buildspec.FromParent + "USER third\n"})
	testkit.Check(t, build.NameParent(dir, "image:tag"))
	if got := string(testkit.Must(os.ReadFile(filepath.Join(dir, "Dockerfile")))(t)); got != "FROM image:tag\n\nUSER third\n" {
		t.Errorf("the Dockerfile is %q", got)
	}
}
