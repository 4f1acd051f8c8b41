package unzip

import (
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

type file struct {
	name    string
	mode    fs.FileMode
	content string
	// claims is the size that the zip declares, if it lies.
	claims uint64
}

var dockerfile = file{name: "Dockerfile", mode: 0o644}

func zipOf(files ...file) []byte {
	var zipped bytes.Buffer
	archive := zip.NewWriter(&zipped)
	for _, f := range files {
		header := &zip.FileHeader{Name: f.name, UncompressedSize64: f.claims, CompressedSize64: uint64(len(f.content))}
		if f.mode != 0 {
			header.SetMode(f.mode)
		}
		create := archive.CreateHeader
		if f.claims > 0 {
			create = archive.CreateRaw
		}
		if w, err := create(header); err == nil {
			_, _ = w.Write([]byte(f.content))
		}
	}
	archive.Close()
	return zipped.Bytes()
}

// unpack returns the directory, which is alone in its parent.
func unpack(t *testing.T, zipped []byte) (string, error) {
	dir := filepath.Join(t.TempDir(), "root")
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	err := Unpack(t.Context(), bytes.NewReader(zipped), int64(len(zipped)), dir, nil)
	if beside, _ := os.ReadDir(filepath.Dir(dir)); len(beside) != 1 {
		t.Errorf("it wrote outside its root: %v", beside)
	}
	return dir, err
}

func TestUnpack(t *testing.T) {
	dir, err := unpack(t, zipOf(
		file{name: "./Dockerfile", mode: 0o600}, file{name: "a/b/tool", mode: 0o755 | fs.ModeSetuid}, file{name: "a/", mode: fs.ModeDir | 0o750},
		file{name: `from\windows.txt`}, file{name: "hollow/"}, file{name: "link", mode: fs.ModeSymlink | 0o777, content: "/etc/passwd"}))
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{
		"Dockerfile": "-rw-------", "a": "drwxr-x---", "a/b": "drwxr-xr-x", "a/b/tool": "-rwxr-xr-x",
		"from/windows.txt": "-rw-r--r--", "hollow": "drwxr-xr-x", "link": "Lrwxrwxrwx",
	} {
		if info, err := os.Lstat(filepath.Join(dir, name)); err != nil || info.Mode().String() != want {
			t.Errorf("%s: got %v, %v; want %s", name, info, err, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	link := file{name: "up", mode: fs.ModeSymlink | 0o777, content: ".."}
	many := []file{dockerfile}
	for i := range maxEntries / 100 { // the directories that a path implies count too
		many = append(many, file{name: fmt.Sprint(i, strings.Repeat("/d", 100))})
	}
	for want, files := range map[string][]file{
		`"a/../../out", which leaves its root`: {dockerfile, {name: "a/../../out"}},
		`"/out", which leaves its root`:        {dockerfile, {name: "/out"}},
		`"..\\out", which leaves its root`:     {dockerfile, {name: `..\out`}},
		`"up" for two kinds of entry`:          {dockerfile, link, {name: "up/out"}},
		"Dockerfile that is not a regular":     {{name: "Dockerfile", mode: link.mode, content: "/etc/passwd"}},
		"no Dockerfile at its root":            {{name: "app/Dockerfile"}},
		"not a file, a directory or a link":    {dockerfile, {name: "pipe", mode: fs.ModeNamedPipe | 0o600}},
		"unpacks to more than 8 GiB":           {dockerfile, {name: "a", claims: 5 << 30}, {name: "b", claims: 5 << 30}},
		`is damaged at "liar"`:                 {dockerfile, {name: "liar", claims: 1, content: "much more"}},
		"more than 200000 entries":             many,
		"name of more than 255 bytes":          {dockerfile, {name: "a/" + strings.Repeat("n", 256) + "/b"}},
		"which is too long to unpack":          {dockerfile, {name: strings.Repeat(strings.Repeat("n", 255)+"/", 16)}},
		"target is empty":                      {dockerfile, {name: "link", mode: link.mode}},
		"target holds a NUL byte":              {dockerfile, {name: "link", mode: link.mode, content: "a\x00b"}},
		"target is longer than 4095 bytes":     {dockerfile, {name: "link", mode: link.mode, content: strings.Repeat("a/", 2048)}},
	} {
		_, err := unpack(t, zipOf(files...))
		if _, ok := errors.AsType[*InvalidError](err); !ok || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestUnpackStopsWithinAFile(t *testing.T) {
	var zipped bytes.Buffer
	archive := zip.NewWriter(&zipped)
	content, _ := archive.Create("Dockerfile") // a buffer takes everything
	const size = 3 * chunkBytes
	if _, err := content.Write(make([]byte, size)); err != nil || archive.Close() != nil {
		t.Fatal(err)
	}
	errFull := errors.New("no room")
	for _, want := range []error{errFull, context.Canceled} {
		ctx, cancel := context.WithCancel(t.Context())
		dir := t.TempDir()
		err := Unpack(ctx, bytes.NewReader(zipped.Bytes()), int64(zipped.Len()), dir, func(left int64) error {
			if left >= size {
				return nil
			}
			cancel()
			if errors.Is(want, errFull) {
				return errFull
			}
			return nil
		})
		cancel()
		if info, statErr := os.Stat(filepath.Join(dir, "Dockerfile")); !errors.Is(err, want) || statErr != nil || info.Size() == size {
			t.Errorf("got %v and %v, want %v before the file's end", err, statErr, want)
		}
	}
}

func FuzzUnpack(f *testing.F) {
	f.Add(zipOf(dockerfile, file{name: "a/b", content: "text"}))
	f.Add(zipOf(dockerfile, file{name: "up", mode: fs.ModeSymlink, content: ".."}, file{name: "up/out"}))
	f.Add(zipOf(dockerfile, file{name: "../out"}, file{name: "big", content: "x", claims: 1 << 20}))
	f.Fuzz(func(t *testing.T, zipped []byte) {
		dir, err := unpack(t, zipped)
		if _, theirs := errors.AsType[*InvalidError](err); err != nil && !theirs {
			t.Fatalf("a fault of the zip was taken for ours: %v", err)
		}
		if info, statErr := os.Lstat(filepath.Join(dir, "Dockerfile")); err == nil && (statErr != nil || !info.Mode().IsRegular()) {
			t.Fatalf("it passed with no Dockerfile: %v", statErr)
		}
	})
}
