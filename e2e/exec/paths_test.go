//go:build linux

package exec

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/testkit"
)

func testPaths(r rig) {
	vm := r.launch(false)
	testkit.Check(r, vm.MakeDir(r.ctx, "a/b", client.FileOptions{Mode: 0o750, User: "7:8"}))
	testkit.Check(r, vm.MakeDir(r.ctx, "a/b", client.FileOptions{}))
	testkit.Check(r, vm.WriteFileWith(r.ctx, "a/b/f", strings.NewReader("text"), client.FileOptions{User: "9:9"}))
	r.sh(vm, "chmod 4755 a/b/f; ln -s /work/a link; ln -s f a/b/l")
	const described = "7:8 755 .\n7:8 750 b\n9:9 4755 b/f\ntext"
	r.equal(r.sh(vm, "cd a; stat -c '%u:%g %a %n' . b b/f; cat b/l"), described)

	testkit.Check(r, errors.Join(vm.Remove(r.ctx, "link/"), vm.Move(r.ctx, "a", "new/parent/a"), vm.Move(r.ctx, "new/parent/a", "/dev/shm/a")))
	r.equal(r.sh(vm, "ls -A new/parent; cd /dev/shm/a; stat -c '%u:%g %a %n' . b b/f; cat b/l"), described)
	for want, err := range map[string]error{
		"is not empty":        vm.Remove(r.ctx, "new"),
		"does not end with":   vm.RemoveAll(r.ctx, "/"),
		"may not replace":     vm.Move(r.ctx, "/dev/shm/a/b/f", "new"),
		"into itself":         vm.Move(r.ctx, "new", "new/in/side"),
		"is a file":           vm.MakeDir(r.ctx, "/dev/shm/a/b/f/g", client.FileOptions{}),
		"one that the image":  vm.MakeDir(r.ctx, "owned", client.FileOptions{User: "nonesuch"}),
		"the root directory":  vm.UploadWith(r.ctx, r.TempDir()+"/.", "/", client.CopyOptions{Delete: true}),
		"not a valid pattern": vm.DownloadWith(r.ctx, "new", r.TempDir(), client.CopyOptions{Exclude: []string{"["}}),
	} {
		testkit.Contains(r, fmt.Sprint(err), want)
	}
	r.is(vm.Move(r.ctx, "nope", "other"), client.ErrNoPath)
	r.is(vm.Remove(r.ctx, "nope"), client.ErrNoPath)
	testkit.Check(r, errors.Join(vm.RemoveAll(r.ctx, "new"), vm.RemoveAll(r.ctx, "new")))
	r.equal(r.sh(vm, "ls -A"), "")

	// Reading a pipe would never end.
	r.sh(vm, "mkdir -p /etc; rm -f /etc/passwd; mkfifo /etc/passwd")
	testkit.Check(r, vm.MakeDir(r.ctx, "owned", client.FileOptions{User: "7:8"}))
	r.equal(r.sh(vm, "rm /etc/passwd; stat -c %u:%g owned"), "7:8\n")
}

func testRanges(r rig) {
	vm, text := r.launch(false), numbers()
	size := int64(len(text))
	testkit.Check(r, errors.Join(vm.WriteFile(r.ctx, "large", strings.NewReader(text), 0), vm.WriteFile(r.ctx, "small", strings.NewReader("0123456789"), 0)))
	read := func(path string, offset, length int64) (string, int64) {
		content, size, err := vm.OpenFileRange(r.ctx, path, offset, length)
		testkit.Check(r, err)
		defer content.Close()
		return string(testkit.Must(io.ReadAll(content))(r.T)), size
	}
	for part, want := range map[[2]int64]string{{5, 9}: text[5:14], {5, -1}: text[5:], {-7, 3}: text[size-7 : size-4], {size - 1, 9}: text[size-1:], {size + 1, 9}: "", {3, 0}: ""} {
		got, whole := read("large", part[0], part[1])
		r.equal(fmt.Sprint(whole, got), fmt.Sprint(size, want))
	}
	got, _ := read("/proc/meminfo", 3, 5)
	r.equal(got, "Total")

	if r.overShell { // the rest is about the route
		return
	}
	for header, want := range map[string]string{
		"bytes=2-4": "206 bytes 2-4/10 234", "bytes=8-": "206 bytes 8-9/10 89", "bytes=-3": "206 bytes 7-9/10 789", "bytes=0-99999999999999999999": "206 bytes 0-9/10 0123456789",
		"bytes=10-": "416 bytes */10", "bytes=-0": "416", "bytes=4-2": "400", "bytes=0-1,4-5": "400",
	} {
		app := testkit.App{T: r.T, URL: r.endpoint + wire.Prefix + "/microvms/" + vm.ID, Client: http.DefaultClient, Header: http.Header{"Range": {header}}}
		response, body := app.Do(http.MethodGet, "/file?path=small", "")
		if got := fmt.Sprintf("%d %s %s", response.StatusCode, response.Header.Get("Content-Range"), body); !strings.HasPrefix(got, want) {
			r.Errorf("%s: got %s, want %s", header, got, want)
		}
	}
}

func testMirror(r rig) {
	vm := r.launch(false)
	source := testkit.WriteTree(r, r.TempDir(), map[string]string{"was-dir": "", "was-file/f": "", "was-link/f": "", "a/x.log": "", "cache/mine": ""})
	r.sh(vm, "mkdir -p app/was-dir/d app/gone app/cache beside; cd app; touch was-file gone/f gone/y.log cache/theirs ../beside/f; ln -s ../beside was-link")
	r.sandpit(0, "", "cp", "--delete", "--exclude", "**/*.log", "--exclude", "cache", "--exclude", "!cache/mine", "--user", "7", source+"/.", vm.ID+":app")
	r.equal(r.sh(vm, "echo $(find app beside -type f | sort) $(stat -c %u app/was-link app/was-dir)"),
		"app/cache/mine app/cache/theirs app/gone/y.log app/was-dir app/was-file/f app/was-link/f beside/f 7 7\n")

	r.sh(vm, "cd app; rm -r a was-file was-dir; mkdir was-dir; ln -s /etc was-file")
	r.sandpit(0, "", "cp", "--delete", "--exclude", "**/*.log", vm.ID+":app/.", source)
	var names []string
	for line := range strings.Lines(r.describe(source)) {
		name, mode, _ := strings.Cut(line, " ")
		names = append(names, mode[:1]+strings.Trim(name, `"`))
	}
	r.equal(strings.Join(names, " "), "d d/a -/a/x.log d/cache -/cache/mine -/cache/theirs d/gone d/was-dir L/was-file d/was-link -/was-link/f")
	r.refuses(1, "has no file or directory", "cp", "--delete", vm.ID+":nope/.", source)
	testkit.Must(os.Stat(source + "/cache/mine"))(r.T)
}

func testWatch(r rig) {
	vm := r.launch(false)
	r.sh(vm, "mkdir -p top/old")
	watcher := testkit.Must(vm.Watch(r.ctx, "top", client.WatchOptions{Recursive: true, Exclude: []string{"*.tmp"}}))(r.T)
	defer watcher.Close()
	// await reads up to each of some events in turn.
	await := func(want ...string) {
		r.Helper()
		for len(want) > 0 {
			event := testkit.Must(watcher.Next())(r.T)
			if strings.HasSuffix(event.Path, ".tmp") {
				r.Errorf("%+v is excluded", event)
			}
			if strings.TrimSpace(string(event.Change)+" "+event.Path) == want[0] {
				want = slices.Delete(want, 0, 1)
			}
		}
	}
	r.sh(vm, "cd top; touch x.tmp; echo 1 >old/f; chmod 600 old/f; mkdir -p new/deep; mv old/f new/deep/g")
	await("create old/f", "write old/f", "chmod old/f", "create new", "create new/deep", "create new/deep/g")
	r.sh(vm, "cd top; mv new moved")
	await("rename new", "create moved/deep/g")
	r.sh(vm, "rm top/moved/deep/g")
	await("remove moved/deep/g")

	r.suspend(vm)
	testkit.Check(r, errors.Join(vm.Resume(r.ctx), vm.Await(r.ctx, types.MicrovmStateRunning)))
	if !r.overShell { // where a suspend loses nothing, and there is no fork
		await("lost")
		child, _ := r.sandpit(0, "", "fork", vm.ID)
		r.sandpit(0, "", "terminate", strings.TrimSpace(child))
		await("lost")
	}
	r.sh(vm, "touch top/old/later")
	await("create old/later")

	other := testkit.Must(vm.Watch(r.ctx, "/tmp", client.WatchOptions{}))(r.T)
	defer other.Close()
	r.sh(vm, "rm -r top")
	await("remove .")
	_, err := watcher.Next()
	r.is(err, client.ErrNoPath)
	_, err = vm.Watch(r.ctx, "top", client.WatchOptions{})
	r.is(err, client.ErrNoPath)
	testkit.Check(r, vm.Terminate(r.ctx))
	_, err = other.Next()
	r.is(err, client.ErrTerminated)
}
