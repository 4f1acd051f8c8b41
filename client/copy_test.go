//go:build unix

package client

import (
	"archive/tar"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

func archiveOf(t *testing.T, headers ...tar.Header) *bytes.Buffer {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, header := range headers {
		testkit.Check(t, w.WriteHeader(&header))
		_, err := w.Write(bytes.Repeat([]byte("x"), int(header.Size)))
		testkit.Check(t, err)
	}
	testkit.Check(t, w.Close())
	return &archive
}

func TestAHostileArchiveChangesNothingOutsideItsName(t *testing.T) {
	file := func(name string) tar.Header {
		return tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o6777, Size: 4}
	}
	dir := func(name string) tar.Header { return tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o7777} }
	link := func(kind byte, name, target string) tar.Header {
		return tar.Header{Typeflag: kind, Name: name, Linkname: target}
	}
	for name, c := range map[string]struct {
		headers []tar.Header
		// refusal is empty for an archive that is taken.
		refusal string
	}{
		"dot dot":              {[]tar.Header{file("out/../../kept/secret")}, "outside"},
		"absolute":             {[]tar.Header{file("/secret")}, "outside"},
		"a neighbour":          {[]tar.Header{file("kept/secret")}, "not asked for"},
		"a longer name":        {[]tar.Header{file("outer")}, "not asked for"},
		"the parent":           {[]tar.Header{dir(".")}, "not asked for"},
		"through its own link": {[]tar.Header{link(tar.TypeSymlink, "out/l", "../kept"), file("out/l/secret")}, ""},
		"a mode through one":   {[]tar.Header{link(tar.TypeSymlink, "out/l", "../kept"), dir("out/l")}, ""},
		"through an old link":  {[]tar.Header{file("out/old-dir/secret")}, ""},
		"a link for a dir":     {[]tar.Header{dir("out/d"), link(tar.TypeSymlink, "out/d", "../kept")}, "is a directory"},
		"a hard link":          {[]tar.Header{link(tar.TypeLink, "out/l", "kept/secret")}, "not asked for"},
		"a device":             {[]tar.Header{{Typeflag: tar.TypeBlock, Name: "out/sda"}}, "refused"},
		"a pipe":               {[]tar.Header{{Typeflag: tar.TypeFifo, Name: "out/pipe"}}, "refused"},
		"a deep name":          {[]tar.Header{file("out/" + strings.Repeat("a/", 3000) + "f")}, "4096 bytes"},
		"over old links":       {[]tar.Header{file("out/old-file"), file("out/old-hard")}, ""},
		"over its own link":    {[]tar.Header{link(tar.TypeSymlink, "out/l", "../kept/secret"), file("out/l")}, ""},
		"set-id bits":          {[]tar.Header{dir("out"), dir("out/d"), file("out/d/f")}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			base := testkit.WriteTree(t, t.TempDir(), map[string]string{"kept/secret": "mine", "out/old": ""})
			secret := filepath.Join(base, "kept/secret")
			testkit.Check(t, errors.Join(os.Symlink("../kept", base+"/out/old-dir"), os.Symlink(secret, base+"/out/old-file"), os.Link(secret, base+"/out/old-hard")))
			outside := func() (state string) {
				testkit.Check(t, filepath.Walk(base, func(path string, info fs.FileInfo, err error) error {
					if err == nil && info.Mode()&(fs.ModeSetuid|fs.ModeSetgid|fs.ModeDevice|fs.ModeNamedPipe) != 0 {
						t.Errorf("%s is %s", path, info.Mode())
					}
					if err == nil && !strings.HasPrefix(path, base+"/out/") {
						content, _ := os.ReadFile(path)
						state += path + " " + info.Mode().String() + " " + string(content) + "\n"
					}
					return err
				}))
				return state
			}
			before := outside()
			err := unpackAs(archiveOf(t, c.headers...), "out", base, CopyOptions{})
			if (err == nil) != (c.refusal == "") || (err != nil && !strings.Contains(err.Error(), c.refusal)) {
				t.Errorf("got %v, want %q", err, c.refusal)
			}
			if after := outside(); after != before {
				t.Errorf("before:\n%safter:\n%s", before, after)
			}
		})
	}
}

func TestALinkFromOneDownloadDoesNotSteerTheNext(t *testing.T) {
	elsewhere, destination := t.TempDir(), filepath.Join(t.TempDir(), "out")
	testkit.Check(t, unpackAs(archiveOf(t, tar.Header{Typeflag: tar.TypeSymlink, Name: "out", Linkname: elsewhere}), "out", destination, CopyOptions{}))
	err := unpackAs(archiveOf(t, tar.Header{Typeflag: tar.TypeReg, Name: "planted"}), ".", destination, CopyOptions{})
	if planted, _ := os.ReadDir(elsewhere); err == nil || len(planted) > 0 {
		t.Errorf("%v, and it wrote %v", err, planted)
	}
}

func TestADownloadReplacesNoSpecialFile(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	testkit.Check(t, syscall.Mkfifo(pipe, 0o600))
	err := unpackAs(archiveOf(t, tar.Header{Typeflag: tar.TypeReg, Name: "out", Size: 4}), "out", pipe, CopyOptions{})
	if info, lost := os.Lstat(pipe); err == nil || lost != nil || info.Mode().Type() != fs.ModeNamedPipe {
		t.Errorf("%v, and it left %v", err, info)
	}
}

func TestADownloadThatIsCutShortKeepsTheOldFile(t *testing.T) {
	dir := testkit.WriteTree(t, t.TempDir(), map[string]string{"out": "old"})
	archive := archiveOf(t, tar.Header{Typeflag: tar.TypeReg, Name: "out", Size: 4096})
	archive.Truncate(2000)
	err := unpackAs(archive, "out", dir, CopyOptions{})
	content, _ := os.ReadFile(filepath.Join(dir, "out"))
	if left, _ := os.ReadDir(dir); err == nil || string(content) != "old" || len(left) != 1 {
		t.Errorf("%v, and it left %v, with %q", err, left, content)
	}
}

func TestAnArchiveWithNoEndDeletesNothing(t *testing.T) {
	dir := testkit.WriteTree(t, t.TempDir(), map[string]string{"out/later": "old"})
	archive := archiveOf(t, tar.Header{Typeflag: tar.TypeReg, Name: "out/first", Size: 4})
	archive.Truncate(archive.Len() - 1024)
	err := unpackAs(archive, "out", dir, CopyOptions{Delete: true})
	if _, lost := os.Stat(dir + "/out/later"); err == nil || lost != nil {
		t.Errorf("%v, %v", err, lost)
	}
}

func TestTheDestinationItselfMayChangeItsType(t *testing.T) {
	base, elsewhere := t.TempDir(), testkit.WriteTree(t, t.TempDir(), map[string]string{"secret": "mine"})
	link := tar.Header{Typeflag: tar.TypeSymlink, Name: "out", Linkname: elsewhere}
	file := tar.Header{Typeflag: tar.TypeReg, Name: "out", Mode: 0o644}
	for _, header := range []tar.Header{file, link, link, file, link, {Typeflag: tar.TypeDir, Name: "out", Mode: 0o755}} {
		testkit.Check(t, unpackAs(archiveOf(t, header), "out", base+"/out", CopyOptions{Delete: true}))
		if got := testkit.Must(os.Lstat(base + "/out"))(t).Mode().Type(); got != header.FileInfo().Mode().Type() {
			t.Errorf("got %s, want the type %c", got, header.Typeflag)
		}
	}
	testkit.Must(os.Stat(elsewhere + "/secret"))(t)
}

func TestADownloadKeepsADirectoryThatIsInTheWay(t *testing.T) {
	dir := testkit.WriteTree(t, t.TempDir(), map[string]string{"h/.git/HEAD": "mine", "h/doomed/f": ""})
	testkit.Check(t, os.Mkdir(dir+"/h/empty", 0o755))
	var renamed []string
	download := func(options CopyOptions, names ...string) {
		var files []tar.Header
		for _, name := range names {
			files = append(files, tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644})
		}
		options.Renamed = func(from, to string) { renamed = append(renamed, strings.ReplaceAll(from+" "+to, dir+"/", "")) }
		testkit.Check(t, unpackAs(archiveOf(t, files...), "h", dir, options))
	}
	download(CopyOptions{Exclude: []string{"**/HEAD"}}, "h/.git", "h/.git.replaced", "h/empty")
	download(CopyOptions{Delete: true, Exclude: []string{".git*"}}, "h/doomed", "h/empty")
	download(CopyOptions{}, "h")
	if got := strings.Join(renamed, ", "); got != "h/.git h/.git.replaced-2, h h.replaced" {
		t.Errorf("it renamed %s", got)
	}
	left := testkit.Must(fs.Glob(os.DirFS(dir+"/h.replaced"), "*"))(t)
	head := testkit.Must(os.ReadFile(dir + "/h.replaced/.git.replaced-2/HEAD"))(t)
	if strings.Join(left, " ") != ".git .git.replaced .git.replaced-2 doomed empty" || string(head) != "mine" {
		t.Errorf("it left %q, with %q", left, head)
	}
}
