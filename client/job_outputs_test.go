package client

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

// outputArchive takes "dir/", "link -> target" and "file".
func outputArchive(t *testing.T, entries []string) *bytes.Buffer {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, entry := range entries {
		header := &tar.Header{Typeflag: tar.TypeReg, Name: entry, Mode: 0o755}
		if name, target, isLink := strings.Cut(entry, " -> "); isLink {
			header.Typeflag, header.Name, header.Linkname = tar.TypeSymlink, name, target
		} else if strings.HasSuffix(entry, "/") {
			header.Typeflag = tar.TypeDir
		}
		testkit.Check(t, writer.WriteHeader(header))
	}
	testkit.Check(t, writer.Close())
	return &archive
}

func TestOutputsOfAHostileJob(t *testing.T) {
	for name, test := range map[string]struct {
		output                    string
		sent                      []string
		written, skipped, refusal string
	}{
		"a file in new parents": {output: "a/b/report", sent: []string{"report"}, written: "a/b/report"},
		"links": {
			output:  "out",
			sent:    []string{"out/", "out/d/", "out/d/up -> ..", "out/in -> ./d/up", "out/abs -> /etc/passwd", "out/env -> ../.env", "out/twice -> d/up/../.env"},
			written: "out/d/up out/in", skipped: "out/abs out/env out/twice",
		},
		"all but what was excluded": {output: ".", sent: []string{"./", ".git/", ".git/hook", "config -> .git/config", "new"}, written: "new", skipped: "config"},
		"excluded below an output": {
			output: "pkg", sent: []string{"pkg/", "pkg/.env", "pkg/.git/", "pkg/.git/hook", "pkg/dist", "pkg/l -> .env"},
			written: "pkg/dist", skipped: "pkg/l pkg/.env pkg/.git",
		},
		"an excluded output":                 {output: "dist", sent: []string{"dist/", "dist/.git", "dist/app"}, written: "dist/app", skipped: "dist/.git"},
		"an output in an excluded directory": {output: "dist/app", sent: []string{"app"}, written: "dist/app"},
		"an output that is a link":           {output: "report", sent: []string{"report -> .env"}, refusal: "it is a link"},
		"another name":                       {output: "out", sent: []string{"outside"}, refusal: "not asked for"},
		"a way up":                           {output: "a/out", sent: []string{"out/../../Makefile"}, refusal: "Makefile"},
		"a parent that is a link":            {output: "old-link/report", sent: []string{"report"}, refusal: "link"},
		"through its own link":               {output: "out", sent: []string{"out/", "out/l -> .", "out/l/file"}, written: "out/l", refusal: "link"},
		"a file over a directory":            {output: "src", sent: []string{"src"}, refusal: "directory"},
	} {
		t.Run(name, func(t *testing.T) {
			root := testkit.WriteTree(t, t.TempDir(), map[string]string{"dir/src/old": "", "elsewhere/old": ""})
			dir := filepath.Join(root, "dir")
			testkit.Check(t, os.Symlink("../elsewhere", filepath.Join(dir, "old-link")))

			var result JobResult
			job := Job{Dir: dir, Exclude: []string{"**/.git", "pkg/.env", "dist"}}
			err := job.unpackOutput(outputArchive(t, test.sent), test.output, newJobInputs(nil), &result)
			skipped := append(result.SkippedLinks, result.Excluded...)
			if (err == nil) != (test.refusal == "") || (err != nil && !strings.Contains(err.Error(), test.refusal)) {
				t.Errorf("got the error %v, want %q", err, test.refusal)
			}
			var written []string
			testkit.Check(t, fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
				if !entry.IsDir() && !strings.HasPrefix(entry.Name(), "old") {
					written = append(written, strings.TrimPrefix(name, "dir/"))
				}
				return err
			}))
			if strings.Join(written, " ") != test.written || strings.Join(skipped, " ") != test.skipped {
				t.Errorf("wrote %q and skipped %q, want %q and %q", written, skipped, test.written, test.skipped)
			}
		})
	}
}
