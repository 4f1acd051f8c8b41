//go:build linux

package exec

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing/iotest"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/aws/sigv4"
	"github.com/sandpit/sandpit/internal/testkit"
)

// describe lists all that a copy must keep of a tree.
func (r rig) describe(dir string) string {
	var text strings.Builder
	testkit.Check(r, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		fmt.Fprintf(&text, "%q %s", strings.TrimPrefix(path, dir), info.Mode())
		if target, err := os.Readlink(path); err == nil {
			text.WriteString(target)
		} else if info.Mode().IsRegular() {
			text.WriteString(sigv4.Hash(testkit.Must(os.ReadFile(path))(r.T))[:8])
		}
		text.WriteString("\n")
		return nil
	}))
	return text.String()
}

func testCopy(r rig) {
	vm, back := r.launch(false), r.TempDir()
	source := testkit.WriteTree(r, filepath.Join(r.TempDir(), "src"), map[string]string{"run": "#!/bin/sh\necho ran", "a b/ü\xff": "odd", "large": numbers(), "none": ""})
	testkit.Check(r, errors.Join(os.Chmod(source+"/run", 0o751), os.Mkdir(source+"/empty", 0o710), os.Symlink("run", source+"/near"), os.Symlink("/etc", source+"/far")))

	r.sandpit(0, "", "cp", source, vm.ID+":/new/place/")
	r.equal(r.sh(vm, "/new/place/src/near"), "ran\n")
	r.sandpit(0, "", "cp", vm.ID+":/new/place/src", back)
	r.equal(r.describe(back+"/src"), r.describe(source))
	testkit.Check(r, vm.Upload(r.ctx, source+"/.", "renamed"))
	testkit.Check(r, vm.Download(r.ctx, "/work/renamed/.", back+"/other"))
	r.equal(r.describe(back+"/other"), r.describe(source))

	r.sh(vm, "mkdir odd; mkfifo odd/pipe; touch odd/setid; chmod 6755 odd/setid")
	testkit.Check(r, vm.Download(r.ctx, "odd", back))
	r.equal(r.describe(back+"/odd"), "\"\" drwxr-xr-x\n\"/setid\" -rwxr-xr-xe3b0c442\n")

	r.sh(vm, "echo colon > odd/name:")
	testkit.Check(r, errors.Join(vm.Download(r.ctx, "odd/name:", back), vm.Download(r.ctx, "/proc/meminfo", back)))
	r.equal(string(testkit.Must(os.ReadFile(back+"/name:"))(r.T)), "colon\n")
	r.equal(fmt.Sprintf("%.8s", testkit.Must(os.ReadFile(back+"/meminfo"))(r.T)), "MemTotal")

	r.sandpit(0, "piped", "cp", "-", vm.ID+":note")
	printed, _ := r.sandpit(0, "", "cp", vm.ID+":note", "-")
	r.equal(printed, "piped")
	r.refuses(1, "/work/note is a file", "cp", source, vm.ID+":note/")
	testkit.WriteTree(r, back, map[string]string{"etc": "", "note/mine": ""})
	r.refuses(1, "with a mount", "cp", back+"/etc", vm.ID+":/")
	r.sh(vm, "test -s /etc/hosts")
	_, said := r.sandpit(0, "", "cp", vm.ID+":note", back)
	testkit.Contains(r, said, "note.replaced")
	testkit.Must(os.Stat(back + "/note.replaced/mine"))(r.T)
	r.refuses(1, "no such file", "cp", source+"/nope", vm.ID+":/tmp")
}

func testFiles(r rig) {
	vm := r.launch(false)
	read := func(path string) string {
		file := testkit.Must(vm.OpenFile(r.ctx, path))(r.T)
		defer file.Close()
		return string(testkit.Must(io.ReadAll(file))(r.T))
	}
	const odd = "deep/er/a+b &?%.txt"
	testkit.Check(r, vm.WriteFile(r.ctx, odd, strings.NewReader("first"), 0o750))
	testkit.Check(r, vm.WriteFile(r.ctx, odd, strings.NewReader("second"), 0))
	r.is(vm.WriteFile(r.ctx, odd, io.MultiReader(strings.NewReader(numbers()), iotest.ErrReader(iotest.ErrTimeout)), 0), iotest.ErrTimeout)
	r.equal(read(odd), "second")
	testkit.Eventually(r, "the draft is gone", func() bool { return len(testkit.Must(vm.ListFiles(r.ctx, "deep/er"))(r.T)) == 1 })
	if file := testkit.Must(vm.ListFiles(r.ctx, "deep/er"))(r.T)[0]; file.Name != filepath.Base(odd) || file.Mode != 0o750 || file.Size != 6 {
		r.Errorf("listed %+v", file)
	}
	if !strings.Contains(read("/proc/meminfo"), "MemTotal") {
		r.Error("a file that has no size was not read")
	}
	_, err := vm.OpenFile(r.ctx, "nope")
	r.is(err, client.ErrNoPath)
	if err := vm.WriteFile(r.ctx, "deep", strings.NewReader(numbers()), 0); !strings.Contains(fmt.Sprint(err), "is a directory") {
		r.Errorf("writing over a directory: %v", err)
	}
}
