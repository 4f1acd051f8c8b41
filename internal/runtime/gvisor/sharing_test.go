//go:build linux

package gvisor

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	goruntime "runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/bpf"
	"gvisor.dev/gvisor/pkg/seccomp"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/gvisor/sentry/abi"
	"github.com/sandpit/sandpit/internal/runtime/runtimetest"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

const heldMiB = 128

// largeSnapshot is of a guest with heldMiB of memory and as much in a file. The guest runs on.
func largeSnapshot(t *testing.T, rt *Runtime, memoryMiB int) (spec runtime.Spec, parent *runtimetest.Running, dir string) {
	spec, dir = runtimetest.HogSpec(t, writeDisk, memoryMiB), filepath.Join(t.TempDir(), "first")
	parent = runtimetest.Start(t, rt, spec)
	parent.Must(http.MethodGet, fmt.Sprint("/synced/", heldMiB), "") // first, while the heap is small and its garbage too
	parent.Must(http.MethodGet, fmt.Sprint("/memory/", heldMiB), "")
	snapshotAndContinue(t, parent, dir)
	return spec, parent, dir
}

func snapshotAndContinue(t *testing.T, g *runtimetest.Running, dir string) {
	t.Helper()
	testkit.Check(t, os.MkdirAll(dir, 0o700))
	testkit.Check(t, g.Guest.(*Guest).Snapshot(t.Context(), dir))
	testkit.Check(t, g.Guest.(*Guest).Continue(t.Context()))
	g.Client.CloseIdleConnections()
}

func clone(t *testing.T, rt *Runtime, spec runtime.Spec, dir string) *runtimetest.Running {
	t.Helper()
	g := runtimetest.Activate(t, testkit.Must(rt.Restore(t.Context(), spec, dir))(t))
	g.Must(http.MethodGet, "/memory/0", "")
	return g
}

func TestClonesAndTheirParentShareAndWriteOnlyChanges(t *testing.T) {
	rt := newRuntime(t, t.TempDir(), egress.Policy{})
	spec, parent, first := largeSnapshot(t, rt, 1024)
	for name, g := range map[string]*runtimetest.Running{"parent": parent, "clone": clone(t, rt, spec, first)} {
		if own := g.Guest.(*Guest).SnapshotBytes(); own > heldMiB<<20/2 {
			t.Errorf("the %s has %d MiB of its own", name, own>>20)
		}
		const changedMiB = 4
		g.Must(http.MethodGet, fmt.Sprint("/memory/", changedMiB), "")
		before := testkit.Must(fsutil.Size(filepath.Dir(first)))(t)
		snapshotAndContinue(t, g, filepath.Join(filepath.Dir(first), name))
		if written := testkit.Must(fsutil.Size(filepath.Dir(first)))(t) - before; written < changedMiB<<20 || written > (changedMiB+8)<<20 {
			t.Errorf("the %s's snapshot wrote %d MiB for a change of %d", name, written>>20, changedMiB)
		}
	}
	footprint := testkit.Must(rt.Footprint(first))(t)
	if footprint.OwnBytes < abi.HotBlockBytes || footprint.OwnBytes > heldMiB<<20/2 {
		t.Errorf("a clone is said to need %d bytes of its own, with its hot blocks", footprint.OwnBytes)
	}
	for what, shared := range map[string]int64{"a clone would share": footprint.Shared.Bytes(), "all guests share": rt.SharedPages().Bytes()} {
		if shared < heldMiB<<20 || shared > heldMiB<<20*3/2 {
			t.Errorf("%s %d MiB of memory, of which the app has %d", what, shared>>20, heldMiB)
		}
	}
}

func TestClosedConnectionsAreNotSaved(t *testing.T) {
	g := runtimetest.Start(t, newRuntime(t, t.TempDir(), egress.Policy{}), runtimetest.HogSpec(t, writeDisk, 512))
	stateAfter := func(connections int) int64 {
		for i := range connections {
			request := testkit.Must(http.NewRequestWithContext(t.Context(), http.MethodGet, g.URL+"/memory/0", nil))(t)
			request.Close = i%2 == 0 // then the app closes first
			response := testkit.Must(g.Client.Do(request))(t)
			testkit.Must(io.Copy(io.Discard, response.Body))(t)
			response.Body.Close()
			g.Client.CloseIdleConnections()
		}
		dir := t.TempDir()
		snapshotAndContinue(t, g, dir)
		return testkit.Must(os.Stat(filepath.Join(dir, stateFile)))(t).Size()
	}
	if before, after := stateAfter(10), stateAfter(300); after > before+100<<10 {
		t.Errorf("the kernel's state grew from %d to %d bytes", before, after)
	}
}

func TestALayerIsFreedWithItsLastUser(t *testing.T) {
	rt := newRuntime(t, t.TempDir(), egress.Policy{})
	spec, parent, dir := largeSnapshot(t, rt, 1024)
	layer := testkit.Must(os.Open(filepath.Join(dir, "layer-1")))(t)
	defer layer.Close()
	g := clone(t, rt, spec, dir)
	parent.Stop()
	testkit.Check(t, os.RemoveAll(dir))
	snapshotAndContinue(t, g, dir) // which needs the layer
	g.Stop()
	testkit.Check(t, os.RemoveAll(dir))
	if links := testkit.Must(layer.Stat())(t).Sys().(*syscall.Stat_t).Nlink; links != 0 || len(rt.SharedPages()) > 0 {
		t.Errorf("the layer still has %d names, and guests are said to share %v", links, rt.SharedPages())
	}
}

func TestSharedMemoryCountsTowardsTheLimit(t *testing.T) {
	rt := newRuntime(t, t.TempDir(), egress.Policy{})
	spec, parent, dir := largeSnapshot(t, rt, 2*heldMiB)
	for name, g := range map[string]*runtimetest.Running{"parent": parent, "clone": clone(t, rt, spec, dir)} {
		// The child would fit if the app's memory were free. Whichever is killed, it does not get all that it asks for.
		request := testkit.Must(http.NewRequestWithContext(t.Context(), http.MethodGet, fmt.Sprint(g.URL, "/child/memory/", 2*heldMiB-24), nil))(t)
		if response, err := g.Client.Do(request); err == nil {
			response.Body.Close()
		}
		t.Run(name, func(*testing.T) { g.AwaitLine(runtime.Sandpit, "out of memory") })
	}
}

func TestWithoutSharingNoGuestHasASnapshotsFiles(t *testing.T) {
	rt := newRuntime(t, t.TempDir(), egress.Policy{})
	rt.noSharing = true
	spec, parent, dir := largeSnapshot(t, rt, 1024)
	for name, g := range map[string]*runtimetest.Running{"parent": parent, "clone": clone(t, rt, spec, dir)} {
		if held := holdings(t, g.Guest.(*Guest), dir); len(held) > 0 || g.Guest.(*Guest).MemoryBytes() < heldMiB<<20 {
			t.Errorf("the %s has %d bytes of its own, and holds %v", name, g.Guest.(*Guest).MemoryBytes(), held)
		}
	}
	if footprint := testkit.Must(rt.Footprint(dir))(t); footprint.OwnBytes < heldMiB<<20 || len(footprint.Shared)+len(rt.SharedPages()) > 0 {
		t.Errorf("a clone is said to need %+v, and guests to share %v", footprint, rt.SharedPages())
	}
}

func TestAGuestThatSharedIsNotKeptOnStandbyOnceSharingIsOff(t *testing.T) {
	dir := t.TempDir()
	_, parent, _ := largeSnapshot(t, newRuntime(t, dir, egress.Policy{}), 1024)
	parent.Guest.(*Guest).Detach()
	rt := newRuntime(t, dir, egress.Policy{})
	rt.noSharing = true
	g := runtimetest.Activate(t, testkit.Must(rt.Adopt(t.Context(), parent.Guest.(*Guest).ID()))(t)).Guest.(*Guest)
	testkit.Check(t, g.Snapshot(t.Context(), t.TempDir()))
	if err := g.Standby(t.Context()); err == nil || rt.SharedPages().Bytes() < heldMiB<<20 {
		t.Errorf("standby gave %v, and guests are said to share %d bytes", err, rt.SharedPages().Bytes())
	}
}

// holding is a descriptor or a mapping.
type holding struct {
	what     string
	writable bool
}

// holdings lists what a sentry has of the files in dir, by any of their names.
func holdings(t *testing.T, g *Guest, dir string) (held []holding) {
	inodes := map[uint64]bool{}
	for _, entry := range testkit.Must(os.ReadDir(dir))(t) {
		inodes[testkit.Must(entry.Info())(t).Sys().(*syscall.Stat_t).Ino] = true
	}
	device := testkit.Must(os.Stat(dir))(t).Sys().(*syscall.Stat_t).Dev
	for _, path := range testkit.Must(filepath.Glob(g.sentry.Path("fd/*")))(t) {
		var file, link unix.Stat_t
		if unix.Stat(path, &file) == nil && unix.Lstat(path, &link) == nil && file.Dev == device && inodes[file.Ino] {
			held = append(held, holding{path, link.Mode&unix.S_IWUSR != 0}) // the link has the descriptor's mode
		}
	}
	var mapping string
	for line := range strings.Lines(string(testkit.Must(os.ReadFile(g.sentry.Path("smaps")))(t))) {
		if strings.Contains(line, "/layer") {
			mapping = line
		} else if strings.HasPrefix(line, "VmFlags:") && mapping != "" {
			held, mapping = append(held, holding{mapping, strings.Contains(line, " mw")}), ""
		}
	}
	return held
}

// A kernel that is taken over can do only what its descriptors and its filter allow.
func TestAGuestsKernelCannotChangeASnapshot(t *testing.T) {
	rt := newRuntime(t, t.TempDir(), egress.Policy{})
	spec, parent, dir := largeSnapshot(t, rt, 1024)
	for name, g := range map[string]*runtimetest.Running{"parent": parent, "clone": clone(t, rt, spec, dir)} {
		held := holdings(t, g.Guest.(*Guest), dir)
		if len(held) == 0 {
			t.Errorf("the %s shares nothing", name)
		}
		for _, h := range held {
			if h.writable {
				t.Errorf("the %s can write through %s", name, h.what)
			}
		}
	}

	instructions := testkit.Must(bpf.ParseBytecode(rt.filter.Load().Program))(t)
	filter := testkit.Must(bpf.Compile(instructions, false))(t)
	allows := func(call int32, args ...uint64) bool {
		data := linux.SeccompData{Nr: call, Arch: map[string]uint32{"amd64": linux.AUDIT_ARCH_X86_64, "arm64": linux.AUDIT_ARCH_AARCH64}[goruntime.GOARCH]}
		copy(data.Args[:], args)
		action := testkit.Must(bpf.Exec[bpf.NativeEndian](filter, seccomp.DataAsBPFInput(&data, make([]byte, data.SizeBytes()))))(t)
		return linux.BPFAction(action) == linux.SECCOMP_RET_ALLOW
	}
	const fd = 20
	if !allows(unix.SYS_PREAD64, fd) {
		t.Fatal("the filter allows no read")
	}
	// These need only a normal user's ownership of the file, or open it anew.
	for _, call := range []int32{
		unix.SYS_FCHMOD, unix.SYS_FCHMODAT, unix.SYS_FCHMODAT2, unix.SYS_FCHOWN, unix.SYS_FCHOWNAT, unix.SYS_UTIMENSAT, unix.SYS_FSETXATTR, unix.SYS_FREMOVEXATTR,
		unix.SYS_FLOCK, unix.SYS_OPENAT, unix.SYS_OPENAT2, unix.SYS_OPEN_BY_HANDLE_AT, unix.SYS_LINKAT, unix.SYS_UNLINKAT, unix.SYS_IO_URING_SETUP,
	} {
		if allows(call, fd) {
			t.Errorf("the filter allows system call %d", call)
		}
	}
	if allows(unix.SYS_IOCTL, fd, unix.FS_IOC_SETFLAGS) || allows(unix.SYS_FCNTL, fd, unix.F_SETLEASE) {
		t.Error("the filter allows setting a file's flags, or a lease")
	}
}
