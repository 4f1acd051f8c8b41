package trust

import (
	"os"
	"path/filepath"
	"testing"
)

func TestReplaceLeavesTheBundleAsItWas(t *testing.T) {
	bundle := filepath.Join(t.TempDir(), "bundle")
	if err := Replace(bundle, "", "A\n"); err != nil || read(bundle) != "" {
		t.Fatalf("a missing bundle became %q: %v", read(bundle), err)
	}
	if err := os.WriteFile(bundle, []byte("own"), 0o644); err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct{ previous, next, want string }{
		{"", "A\n", "own\nA\n"}, {"", "A\n", "own\nA\n"}, {"A\n", "B\n", "own\nB\n"}, {"B\n", "", "own"},
	} {
		if err := Replace(bundle, step.previous, step.next); err != nil || read(bundle) != step.want {
			t.Errorf("%+v: got %q, %v", step, read(bundle), err)
		}
	}
}
