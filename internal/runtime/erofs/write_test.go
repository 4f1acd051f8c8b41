//go:build linux

package erofs_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	reference "github.com/erofs/go-erofs"

	"github.com/sandpit/sandpit/internal/runtime/erofs"
	"github.com/sandpit/sandpit/internal/testkit"
)

// readBack writes dir as an image and opens it with the EROFS project's reader.
func readBack(t *testing.T, dir string) fs.FS {
	t.Helper()
	path := filepath.Join(t.TempDir(), "disk")
	testkit.Check(t, erofs.Write(t.Context(), path, dir))
	data, err := os.ReadFile(path)
	testkit.Check(t, err)
	image, err := reference.Open(bytes.NewReader(data))
	testkit.Check(t, err)
	return image
}

func TestContentsSurvive(t *testing.T) {
	files := map[string]string{"empty": "", "!sorts-before-dot": "x", "a/b/c": "deep"}
	for _, size := range []int{4095, 4096, 4097, 1 << 20, 9<<20 + 1} {
		files[fmt.Sprint("size-", size)] = strings.Repeat("z", size-1) + "$"
	}
	for i := range 300 { // several directory blocks, with names of every length
		files[fmt.Sprintf("many/%03d%s", i, strings.Repeat("n", i%253))] = fmt.Sprint(i)
	}
	image := readBack(t, testkit.WriteTree(t, t.TempDir(), files))

	for name, want := range files {
		if got, err := fs.ReadFile(image, name); err != nil || string(got) != want {
			t.Errorf("%s: read %d bytes (%v), want %d", name, len(got), err, len(want))
		}
	}
	if entries, err := fs.ReadDir(image, "many"); err != nil || len(entries) != 300 {
		t.Errorf("many has %d entries (%v), want 300", len(entries), err)
	}
}

func TestModesAndLinksSurvive(t *testing.T) {
	dir := testkit.WriteTree(t, t.TempDir(), map[string]string{"tool": "#!/bin/sh"})
	testkit.Check(t, errors.Join(
		os.Chmod(dir+"/tool", 0o751),
		os.Link(dir+"/tool", dir+"/alias"),
		os.Symlink("/etc/passwd", dir+"/outside"),
		os.Mkdir(dir+"/hollow", 0o700),
	))
	image := readBack(t, dir)
	stat := func(name string) *reference.Stat {
		info, err := fs.Stat(image, name)
		testkit.Check(t, err)
		return info.Sys().(*reference.Stat)
	}

	tool, alias := stat("tool"), stat("alias")
	if tool.Mode != 0o751 || int(tool.UID) != os.Getuid() {
		t.Errorf("tool has mode %v and owner %d", tool.Mode, tool.UID)
	}
	if tool.Ino != alias.Ino || tool.Nlink != 2 {
		t.Errorf("hard links have inodes %d and %d, with %d links", tool.Ino, alias.Ino, tool.Nlink)
	}
	if mode := stat("hollow").Mode; mode != fs.ModeDir|0o700 {
		t.Errorf("the empty folder has mode %v", mode)
	}
	if target, err := fs.ReadLink(image, "outside"); target != "/etc/passwd" {
		t.Errorf("the link points to %q (%v)", target, err)
	}
}

func TestCancelledWriteLeavesNothing(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	path := filepath.Join(t.TempDir(), "disk")
	if err := erofs.Write(ctx, path, t.TempDir()); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want a cancellation", err)
	}
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the partial image is still there: %v", err)
	}
}

func TestFullDiskFailsTheWrite(t *testing.T) {
	dir := testkit.WriteTree(t, t.TempDir(), map[string]string{"large": strings.Repeat("z", 20<<20)})
	for _, mib := range []int{1, 20} { // the first fails while files are still being read, the second at the last write
		path := filepath.Join(testkit.SmallDisk(t, mib), "disk")
		if err := erofs.Write(t.Context(), path, dir); !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("on %d MiB: got %v, want no space", mib, err)
		}
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("on %d MiB the partial image is still there: %v", mib, err)
		}
	}
}
