//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// Package qemu starts this program through programFD, and passes the machine's memory as memoryFD.
const programFD, memoryFD = 3, 6

// runJailed runs on the host, in new namespaces. It executes the program in args, which is QEMU, with no
// capabilities and a read-only root that holds only the visible paths. The descriptors in shared are made
// read-only. It first waits for a byte on stdin, which says that sandpit has recorded the process.
func runJailed(visible, shared string, args []string) error {
	if os.Getpid() != 1 {
		return errors.New("this program confines QEMU, and only sandpit should start it")
	}
	if _, err := os.Stdin.Read(make([]byte, 1)); err != nil {
		return err
	}
	// If QEMU kept this descriptor, it could reopen the program for writing and replace the jailer of later guests.
	unix.CloseOnExec(programFD)
	runtime.LockOSThread()
	if err := makeReadOnly(shared); err != nil {
		return err
	}
	const root = "/sys" // any directory that QEMU need not see
	if err := errors.Join(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""), unix.Mount("jail", root, "tmpfs", unix.MS_NOSUID, "size=64k")); err != nil {
		return fmt.Errorf("making an empty root: %w", err)
	}
	for path := range strings.SplitSeq(visible, ":") {
		if err := bindMount(path, root+path); err != nil {
			return fmt.Errorf("mounting %s: %w", path, err)
		}
	}
	// QEMU opens some of its descriptors by name.
	if err := errors.Join(os.Mkdir(root+"/proc", 0o555), unix.Mount("proc", root+"/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "subset=pid")); err != nil {
		return fmt.Errorf("mounting /proc: %w", err)
	}
	if err := errors.Join(os.Chdir(root), unix.PivotRoot(".", "."), unix.Unmount(".", unix.MNT_DETACH), os.Chdir("/"),
		unix.MountSetattr(unix.AT_FDCWD, "/", unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID}),
		unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0), unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)); err != nil {
		return fmt.Errorf("entering an empty root, which needs Linux 5.12: %w", err)
	}
	if err := redirectMemoryOpen(); err != nil {
		return fmt.Errorf("passing on the guest's memory: %w", err)
	}
	return fmt.Errorf("running %s: %w", args[0], unix.Exec(args[0], args, nil))
}

// bindMount skips a path that this machine lacks.
func bindMount(path, target string) error {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, os.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.IsDir():
		err = os.MkdirAll(target, 0o755)
	default:
		err = errors.Join(os.MkdirAll(filepath.Dir(target), 0o755), os.WriteFile(target, nil, 0o600))
	}
	return errors.Join(err, unix.Mount(path, target, "", unix.MS_BIND|unix.MS_REC, ""))
}
