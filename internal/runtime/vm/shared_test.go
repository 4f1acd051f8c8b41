//go:build linux

package vm

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/vm/linux"
	"github.com/sandpit/sandpit/internal/testkit"
)

const (
	// sharedVariable names a disk and a snapshot, and checkedMark tells a check of them from a skip.
	sharedVariable = "SANDPIT_TEST_SHARED_FILES"
	checkedMark    = "the shared files were checked"
)

// checkSharedFiles looks at each descriptor that a clone's QEMU has of the files that other clones start from.
func checkSharedFiles(t *testing.T, rt *Runtime, disk, snapshot string) {
	g, err := rt.Restore(t.Context(), runtime.Spec{Disk: disk}, snapshot)
	testkit.Check(t, err)
	defer g.Stop()
	machine := g.(*Guest).machine
	var monitor unix.Stat_t
	testkit.Check(t, unix.Stat(machine.Path(""), &monitor))
	descriptors, err := filepath.Glob(machine.Path("fd/*"))
	testkit.Check(t, err)
	base := filepath.Join(snapshot, memoryFile)
	for _, path := range append(testkit.Must(filepath.Glob(filepath.Join(snapshot, "*")))(t), disk) {
		shared, err := os.Stat(path)
		testkit.Check(t, err)
		seen := path != disk && path != base // of the rest, QEMU gets copies
		for _, fd := range descriptors {
			if held, err := os.Stat(fd); err != nil || !os.SameFile(held, shared) {
				continue
			}
			seen = true
			link, err := os.Lstat(fd) // its mode is the descriptor's access
			testkit.Check(t, err)
			var mount unix.Statfs_t
			testkit.Check(t, unix.Statfs(fd, &mount))
			mayReopen := shared.Sys().(*syscall.Stat_t).Uid == monitor.Uid || shared.Mode()&0o022 != 0
			if link.Mode()&0o200 != 0 || mayReopen && mount.Flags&unix.ST_RDONLY == 0 {
				t.Errorf("QEMU could change %s through %s", path, fd)
			}
		}
		if !seen {
			t.Errorf("QEMU has no descriptor of %s", path)
		}
	}
}

// checkSharedFilesWithoutRoot does the same in a user namespace with one id, where QEMU's user owns the files.
func checkSharedFilesWithoutRoot(t *testing.T, disk, snapshot string) {
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^TestOrdinaryGuests$")
	cmd.Env = append(os.Environ(), sharedVariable+"="+disk+"\n"+snapshot, linux.Variable+"="+findTools(t).Kernel.Path)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getuid(), HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getgid(), HostID: os.Getgid(), Size: 1}},
	}
	if output, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(output), checkedMark) {
		t.Errorf("without root: %v\n%s", err, output)
	}
}

// checkForParent reports whether this process was started by checkSharedFilesWithoutRoot, and if so does its part.
func checkForParent(t *testing.T) bool {
	disk, snapshot, asked := strings.Cut(os.Getenv(sharedVariable), "\n")
	if asked {
		checkSharedFiles(t, newRuntime(t, t.TempDir(), egress.Policy{}), disk, snapshot)
		fmt.Println(checkedMark)
	}
	return asked
}
