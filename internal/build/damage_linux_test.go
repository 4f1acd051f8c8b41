package build_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestACacheWithADamagedDatabaseIsReset(t *testing.T) {
	p := newProject(t)
	p.build(withShell)
	spoilPages := func(path string) error {
		content := testkit.Must(os.ReadFile(path))(t)
		metaBytes := 2 * os.Getpagesize()
		copy(content[metaBytes:], bytes.Repeat([]byte{0xa5}, len(content)))
		return os.WriteFile(path, content, 0o600)
	}
	for pattern, spoil := range map[string]func(path string) error{
		"records.db":    spoilPages,
		"containerd.db": func(path string) error { return os.Truncate(path, int64(2*os.Getpagesize())) },
		"*/metadata.db": os.Remove,
	} {
		testkit.Check(t, spoil(testkit.Must(filepath.Glob(filepath.Join(p.builder.Dir, "*", pattern)))(t)[0]))
		p.build(withShell)
		testkit.Contains(t, strings.Join(p.progress, "\n"), "cache was reset", filepath.Base(pattern))
	}
	p.build(withShell)
	if said := strings.Join(p.progress, "\n"); strings.Contains(said, "cache was reset") {
		t.Errorf("a sound cache was not kept:\n%s", said)
	}
}
