package build_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"testing"

	"github.com/sandpit/sandpit/internal/artifact"
	"github.com/sandpit/sandpit/internal/artifact/unzip"
	"github.com/sandpit/sandpit/internal/testkit"
)

// describe returns each path's mode, with its content or its link's target.
func (r *result) describe() map[string]string {
	r.t.Helper()
	files := map[string]string{}
	testkit.Check(r.t, fs.WalkDir(r.disk, ".", func(name string, _ fs.DirEntry, err error) error {
		testkit.Check(r.t, err)
		info, err := fs.Lstat(r.disk, name)
		testkit.Check(r.t, err)
		var content string
		switch info.Mode().Type() {
		case 0:
			content = r.read(name)
		case fs.ModeSymlink:
			content, err = fs.ReadLink(r.disk, name)
		}
		files[name] = fmt.Sprintf("%v %s", info.Mode(), content)
		return err
	}))
	return files
}

func TestZipBuildsTheSameImageAsItsDirectory(t *testing.T) {
	const dockerfile = "FROM scratch\nCOPY . /\nCMD [\"/bin/tool\"]\n"
	const ignored = "sh\n*.log\n"
	local := newProject(t)
	local.write(map[string]string{
		".dockerignore": ignored, "bin/tool": "runs", "private": "kept", "debug.log": "ignored", "node_modules/a": "left out",
	})
	testkit.Check(t, os.Chmod(local.path("bin/tool"), 0o700))
	testkit.Check(t, os.Chmod(local.path("private"), 0o600))
	testkit.Check(t, os.Mkdir(local.path("empty"), 0o700))
	testkit.Check(t, os.Symlink("bin/tool", local.path("link")))
	local.prepare(dockerfile)
	selected, _, err := artifact.Select(artifact.Rules{Dir: local.dir, ServiceDir: local.dir, ConfigFile: local.path("serverless.yml")})
	testkit.Check(t, err)
	local.request.Files = selected

	var zipped bytes.Buffer
	testkit.Check(t, selected.WriteZip(&zipped))
	remote := newProject(t) // with its own cache, so that no layer is shared
	remote.dir = t.TempDir()
	testkit.Check(t, unzip.Unpack(t.Context(), bytes.NewReader(zipped.Bytes()), int64(zipped.Len()), remote.dir, nil))
	remote.request.Files, err = artifact.List(remote.dir)
	testkit.Check(t, err)
	remote.request.Disk = local.request.Disk + "-from-zip"

	fromDir, fromZip := local.buildPrepared().describe(), remote.buildPrepared().describe()
	if !maps.Equal(fromDir, fromZip) {
		t.Errorf("the directory gave\n%q\nand its zip\n%q", fromDir, fromZip)
	}
	for name, want := range map[string]string{
		"bin/tool": "-rwxr-xr-x runs", "private": "-rw-r--r-- kept", "empty": "drwxr-xr-x ", "link": "Lrwxrwxrwx bin/tool",
		"debug.log": "", "node_modules": "",
	} {
		if got := fromDir[name]; got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}
