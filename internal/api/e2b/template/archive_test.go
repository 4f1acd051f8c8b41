package template

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/artifact/unzip"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// tarOf takes "dir/", "link -> target", "hard => target" and "file", which holds its own name.
func tarOf(t *testing.T, entries ...string) []byte {
	var archive bytes.Buffer
	out := tar.NewWriter(&archive)
	for _, entry := range entries {
		header, words := &tar.Header{Mode: 0o750}, strings.Split(entry, " ")
		switch header.Name = words[0]; {
		case len(words) > 1:
			header.Typeflag, header.Linkname = map[string]byte{"->": tar.TypeSymlink, "=>": tar.TypeLink, "is": tar.TypeFifo}[words[1]], words[2]
		case strings.HasSuffix(entry, "/"):
			header.Typeflag = tar.TypeDir
		default:
			header.Size = int64(len(entry))
		}
		testkit.Check(t, out.WriteHeader(header))
		testkit.Must(io.WriteString(out, entry[:header.Size]))(t)
	}
	testkit.Check(t, out.Close())
	return archive.Bytes()
}

func gzipped(t *testing.T, plain []byte) []byte {
	var packed bytes.Buffer
	out := gzip.NewWriter(&packed)
	testkit.Must(out.Write(plain))(t)
	testkit.Check(t, out.Close())
	return packed.Bytes()
}

func repacked(t *testing.T, archive []byte) ([]*zip.File, error) {
	file := testkit.Must(os.Create(filepath.Join(t.TempDir(), "zip")))(t)
	t.Cleanup(func() { file.Close() })
	size, err := repack(file, file, bytes.NewReader(archive))
	if err != nil {
		return nil, err
	}
	return testkit.Must(zip.NewReader(file, size))(t).File, nil
}

// unpacked stages an upload, and unpacks the context as the builder does. It describes the COPY, and then what that would find.
func unpacked(t *testing.T, archive []byte, pattern, destination string) (string, error) {
	var packed bytes.Buffer
	context, dir := &buildContext{Writer: zip.NewWriter(&packed)}, t.TempDir()
	source, destination, err := context.stage("s", testkit.Must(repacked(t, archive))(t), pattern, destination)
	testkit.Check(t, err)
	testkit.Check(t, context.addText("Dockerfile", ""))
	testkit.Check(t, context.Close())
	if err := unzip.Unpack(t.Context(), bytes.NewReader(packed.Bytes()), int64(packed.Len()), dir, nil); err != nil {
		return "", err
	}
	found, staged := source+" to "+destination+":", os.DirFS(filepath.Join(dir, "s"))
	err = fs.WalkDir(staged, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type() == fs.ModeSymlink {
			found += " " + name + "->" + testkit.Must(fs.ReadLink(staged, name))(t)
		} else if err == nil && !entry.IsDir() {
			found += " " + name + "=" + string(testkit.Must(fs.ReadFile(staged, name))(t))
		}
		return err
	})
	return found, err
}

func TestFilesAreStagedWithoutTheirPatternsDirectories(t *testing.T) {
	for _, c := range []struct {
		pattern, destination string
		entries              []string
		want                 string
	}{
		{"a/f", "/g", []string{"a/f"}, "s/* to /g: f=a/f"},
		{"a/[id].js", "/g", []string{"a/[id].js"}, "s/* to /g: [id].js=a/[id].js"},
		{"./a/", "/d", []string{"a/", "a/f"}, "s/ to /d: f=a/f"},
		{"a", "/d", []string{"a/"}, "s/ to /d:"},
		{".", ".", []string{"./", "Dockerfile", "a/f", "h => a/f", "l -> /etc"}, "s/ to .: Dockerfile=Dockerfile a/f=a/f h=a/f l->/etc"},
		{"a/**/*.{x,y}", "/d", []string{"a/b/f.x", "a/g.y"}, "s/ to /d: b/f.x=a/b/f.x g.y=a/g.y"},
		{"a/**/*.x", "/d", []string{"a/b/f.x"}, "s/ to /d: b/f.x=a/b/f.x"},
		{"app-*.jar", "app.jar", []string{"app-1.jar"}, "s/* to app.jar: app-1.jar=app-1.jar"},
		{"a", "/d", []string{"a/", "a/l/early", "a/l -> /etc", "a/l/sub/", "a/l/sub/late", "a/f"}, "s/ to /d: f=a/f l->/etc"},
		{"l", "/d/m", []string{"l -> f"}, "s/ to /d/: m->f"},
		{"l", "/d/", []string{"l -> f"}, "s/ to /d/: l->f"},
	} {
		if got := testkit.Must(unpacked(t, gzipped(t, tarOf(t, c.entries...)), c.pattern, c.destination))(t); got != c.want {
			t.Errorf("%s: got %q, want %q", c.pattern, got, c.want)
		}
	}
}

func TestBadTarsAreRefused(t *testing.T) {
	var huge bytes.Buffer
	testkit.Check(t, tar.NewWriter(&huge).WriteHeader(&tar.Header{Name: "huge", Size: maxBytes + 1}))
	good := gzipped(t, tarOf(t, "f"))
	many := make([]string, maxEntries+1)
	for i := range many {
		many[i] = "d/"
	}
	for name, c := range map[string]struct {
		archive []byte
		want    string
	}{
		"above":     {tarOf(t, "a/../../Dockerfile"), "leaves its root"},
		"absolute":  {tarOf(t, "/etc/passwd"), "leaves its root"},
		"backslash": {tarOf(t, `..\Dockerfile`), "backslash"},
		"hard link": {tarOf(t, "h => /etc/passwd"), "no file before it"},
		"pipe":      {tarOf(t, "p is pipe"), "not a file"},
		"huge":      {huge.Bytes(), "more than 2 GiB"},
		"many":      {tarOf(t, many...), "100000 in number"},
		"cut":       {good[:len(good)-4], "not a whole tar"},
		"text":      {[]byte("hello"), "not a whole tar"},
	} {
		if _, err := repacked(t, c.archive); !fault.Invalid.Has(err) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}
