package linux

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestBadSettingIsExplained(t *testing.T) {
	header := make([]byte, headerBytes)
	copy(header[magicAt:], "HdrS")
	dir := testkit.WriteTree(t, t.TempDir(), map[string]string{"boot/text": "hello", "boot/alone": string(header)})
	for name, want := range map[string]string{"absent": "absent", "text": "is not a Linux kernel", "alone": "modules are not in"} {
		t.Setenv(Variable, filepath.Join(dir, "boot", name))
		if _, err := Find(); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "make vm-kernel") {
			t.Errorf("%s: got %v, want %q and a remedy", name, err, want)
		}
	}
}

func TestFetchedKernelIsUnpacked(t *testing.T) {
	paths, _ := filepath.Glob(filepath.Join(fetchedDir(), "boot", "vmlinuz-*"))
	if len(paths) == 0 {
		testkit.Skip(t, "`make vm-kernel` has not been run")
	}
	t.Setenv(Variable, "")
	k, err := Find()
	testkit.Check(t, err)
	image, err := k.Image()
	testkit.Check(t, err)
	if k.Path != paths[0] || !bytes.Contains(image, []byte("Linux version "+k.Release)) || !hasPVHEntry(image) {
		t.Errorf("%+v gave %d bytes that are not that kernel, uncompressed", k, len(image))
	}
}
