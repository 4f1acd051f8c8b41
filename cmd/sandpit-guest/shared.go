//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// makeReadOnly puts each of a list of descriptors, such as "6,7", on a read-only mount. Otherwise QEMU,
// whose user owns those files, could open them again to write, or change their mode.
func makeReadOnly(descriptors string) error {
	for number := range strings.FieldsFuncSeq(descriptors, func(r rune) bool { return r == ',' }) {
		fd, err := strconv.Atoi(number)
		if err == nil {
			err = reopenReadOnly(fd)
		}
		if err != nil {
			return fmt.Errorf("making a shared file read-only, which needs Linux 5.12: %w", err)
		}
	}
	return nil
}

func reopenReadOnly(fd int) error {
	// The file is found by its path, because the descriptor belongs to a mount of another namespace, which cannot be cloned.
	path, err := os.Readlink(fmt.Sprint("/proc/self/fd/", fd))
	if err != nil {
		return err
	}
	mount, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	defer unix.Close(mount)
	if err := unix.MountSetattr(mount, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
		return err
	}
	reopened, err := unix.Open(fmt.Sprint("/proc/self/fd/", mount), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(reopened)
	var was, is unix.Stat_t
	if err := errors.Join(unix.Fstat(fd, &was), unix.Fstat(reopened, &is)); err != nil {
		return err
	}
	if was.Dev != is.Dev || was.Ino != is.Ino {
		return fmt.Errorf("%s has been replaced", path)
	}
	return unix.Dup3(reopened, fd, 0)
}

// redirectMemoryOpen lets QEMU start with a descriptor of its memory file that cannot write.
//
// A private mapping needs only read access, but before 8.2 QEMU opens the file with O_RDWR. That is its only open
// without O_CLOEXEC. A seccomp filter skips that call and returns 0, so QEMU uses descriptor 0, where the file
// has been put. Security does not depend on this: a real open would be refused.
func redirectMemoryOpen() error {
	// Stdin is also the guest's console, which must find nothing to read.
	if _, err := unix.Seek(memoryFD, 0, io.SeekEnd); err != nil {
		return err
	}
	if err := unix.Dup3(memoryFD, unix.Stdin, 0); err != nil {
		return err
	}
	const (
		load, ifEqual, ret = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, unix.BPF_RET | unix.BPF_K
		// Offsets in struct seccomp_data.
		call, secondArgument, thirdArgument = 0, 24, 32
		// These are x86-64's, the only host of the vm runtime. musl uses open, and adds O_LARGEFILE.
		open, openat, largeFile = 2, 257, 0o100000
	)
	filter := []unix.SockFilter{
		{Code: load, K: call},
		{Code: ifEqual, K: open, Jf: 2},
		{Code: load, K: secondArgument},
		{Code: unix.BPF_JMP | unix.BPF_JA, K: 2},
		{Code: ifEqual, K: openat, Jf: 4},
		{Code: load, K: thirdArgument},
		{Code: ifEqual, K: unix.O_RDWR, Jt: 1},
		{Code: ifEqual, K: unix.O_RDWR | largeFile, Jf: 1},
		{Code: ret, K: unix.SECCOMP_RET_ERRNO},
		{Code: ret, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}
