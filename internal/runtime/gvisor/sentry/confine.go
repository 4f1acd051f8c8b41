//go:build linux && patchedgvisor

package sentry

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// staging is where the new root is put together. It need only exist, since the mounts are ours alone.
const staging = "/proc"

// confine leaves this process, which is in namespaces of its own, with none of the host's files and no capability.
func confine() error {
	// gVisor reads this to place its stubs, and checks the place afterwards.
	memoryMap, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		return err
	}
	const restricted = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	for _, step := range []struct {
		name string
		do   func() error
	}{
		{"close directories", closeDirectories},
		{"mount", func() error { return unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "") }},
		{"mount", func() error { return unix.Mount("empty", staging, "tmpfs", restricted, "") }},
		{"mkdir", func() error { return os.MkdirAll(staging+"/proc/self", 0o700) }},
		{"write", func() error { return os.WriteFile(staging+"/proc/self/maps", memoryMap, 0o400) }},
		{"mount", func() error {
			return unix.Mount("", staging, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|restricted, "")
		}},
		{"chdir", func() error { return unix.Chdir(staging) }},
		{"pivot_root", func() error { return unix.PivotRoot(".", ".") }},
		{"unmount", func() error { return unix.Unmount(".", unix.MNT_DETACH) }},
		{"drop capabilities", dropCapabilities},
	} {
		if err := step.do(); err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
	}
	return nil
}

// closeDirectories closes any that sandpit's own parent left open in it, through which the host's files could be reached.
func closeDirectories() error {
	entries, err := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		info, statErr := os.Stat("/proc/self/fd/" + entry.Name())
		if statErr == nil && info.IsDir() {
			err = errors.Join(err, unix.Close(fd))
		} else if !errors.Is(statErr, fs.ErrNotExist) {
			err = errors.Join(err, statErr)
		}
	}
	return err
}

// dropCapabilities does so permanently, in every thread.
func dropCapabilities() error {
	if _, _, errno := syscall.AllThreadsSyscall6(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0, 0); errno != 0 {
		return errno
	}
	header, none := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &[2]unix.CapUserData{}
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(none)), 0); errno != 0 {
		return errno
	}
	return nil
}
