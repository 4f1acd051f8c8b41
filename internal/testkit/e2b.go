package testkit

import (
	"os"
	"path/filepath"
	"testing"
)

// E2B returns a Node, and the node_modules with the "old" or the "new" of E2B's SDKs. They dial E2B's hosts if a variable
// is missing, so the test's package must call [Isolate].
func E2B(t testing.TB, sdk string) (node, modules string) {
	t.Helper()
	const variable = "SANDPIT_TEST_E2B"
	dir := os.Getenv(variable)
	if dir == "" {
		Skip(t, "it needs "+variable+" to name E2B's SDKs, which .ci/run installs")
	}
	return filepath.Join(dir, "node", "bin", "node"), filepath.Join(dir, sdk, "node_modules")
}
