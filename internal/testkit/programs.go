package testkit

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit/fixture"
)

// Module is the import path of this module.
const Module = "github.com/sandpit/sandpit"

// ProgramsVariable names a directory that already holds sandpit's programs.
// `make test` sets it, so that each package need not build them again.
const ProgramsVariable = "SANDPIT_TEST_PROGRAMS"

// Programs returns a directory, readable by all, that holds up-to-date builds of sandpit's programs.
func Programs(t testing.TB) string {
	t.Helper()
	dir, err := programs()
	Check(t, err)
	return dir
}

var programs = sync.OnceValues(func() (string, error) {
	if dir := os.Getenv(ProgramsVariable); dir != "" {
		return dir, nil
	}
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("finding the checkout: %w", err)
	}
	checkout := filepath.Dir(string(goMod))
	if output, err := exec.Command("make", "-C", checkout, "build").CombinedOutput(); err != nil {
		return "", fmt.Errorf("make build: %w\n%s", err, output)
	}
	return filepath.Join(checkout, "bin"), nil
})

// GoBuild builds a package into a static program at out.
func GoBuild(t testing.TB, pkg, out string) {
	t.Helper()
	Check(t, fixture.BuildStatic(pkg, out))
}
