//go:build linux

package erofs_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/runtime/erofs"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestATarHasWhatTheImageHas(t *testing.T) {
	files := map[string]string{"bin/su": strings.Repeat("z", 5000), "empty": ""}
	for i := range 300 { // several directory blocks
		files[fmt.Sprintf("many/%03d%s", i, strings.Repeat("n", i%253))] = fmt.Sprint(i)
	}
	dir, disk := testkit.WriteTree(t, t.TempDir(), files), filepath.Join(t.TempDir(), "disk")
	su, uid, gid := filepath.Join(dir, "bin/su"), os.Getuid(), os.Getgid()
	if uid == 0 {
		uid, gid = 70000, 70001
	}
	testkit.Check(t, os.Chown(su, uid, gid))
	testkit.Check(t, os.Chmod(su, os.ModeSetuid|0o750))
	testkit.Check(t, os.Link(su, filepath.Join(dir, "hard")))
	testkit.Check(t, os.Symlink("/bin/su", filepath.Join(dir, "soft")))
	testkit.Check(t, erofs.Write(t.Context(), disk, dir))
	image := testkit.Must(os.ReadFile(disk))(t)

	var archive bytes.Buffer
	testkit.Check(t, erofs.WriteTar(t.Context(), &archive, bytes.NewReader(image)))
	headers, contents, reader := map[string]tar.Header{}, map[string]string{}, tar.NewReader(&archive)
	for header, err := reader.Next(); err != io.EOF; header, err = reader.Next() {
		testkit.Check(t, err)
		headers[header.Name], contents[header.Name] = *header, string(testkit.Must(io.ReadAll(reader))(t))
	}
	for name, want := range files {
		if headers[name].Typeflag != tar.TypeReg || contents[name] != want {
			t.Errorf("%s has the type %q and %d bytes", name, headers[name].Typeflag, len(contents[name]))
		}
	}
	if h := headers["bin/su"]; h.Mode != 0o4750 || h.Uid != uid || h.Gid != gid {
		t.Errorf("the set-user-id file is %+v", h)
	}
	if hard, soft := headers["hard"], headers["soft"]; hard.Typeflag != tar.TypeLink || hard.Linkname != "bin/su" || soft.Typeflag != tar.TypeSymlink || soft.Linkname != "/bin/su" {
		t.Errorf("the links are %+v and %+v", hard, soft)
	}
	if err := erofs.WriteTar(t.Context(), io.Discard, bytes.NewReader(image[:len(image)/2])); err == nil {
		t.Error("half an image was taken for a whole one")
	}
}
