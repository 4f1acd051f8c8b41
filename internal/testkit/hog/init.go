//go:build linux

package main

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

func init() { resources["init"] = takeOutInit }

// takeOutInit tries the ways in which root might end PID 1. It fails if a way seems to have worked.
func takeOutInit() error {
	if name, _ := os.ReadFile("/proc/sys/kernel/hostname"); string(name) != "localhost\n" || os.Getppid() != 1 {
		return errors.New("this is only for a command in a guest")
	}
	threads, _ := filepath.Glob("/proc/1/task/*")
	for signal := unix.Signal(1); signal <= 64; signal++ {
		const queued = -1
		info := unix.Siginfo{Signo: int32(signal), Code: queued}
		_, _, _ = unix.Syscall(unix.SYS_RT_SIGQUEUEINFO, 1, uintptr(signal), uintptr(unsafe.Pointer(&info)))
		_ = unix.Kill(1, signal)
		for _, thread := range threads {
			id, _ := strconv.Atoi(filepath.Base(thread))
			_ = unix.Tgkill(1, id, signal)
		}
	}
	_ = unix.Kill(-1, unix.SIGKILL)
	if unix.Prlimit(1, unix.RLIMIT_NOFILE, &unix.Rlimit{}, nil) == nil {
		return errors.New("it lowered the init's limits")
	}
	return errors.Join(os.MkdirAll("/etc", 0o755), os.Symlink("/dev/zero", "/etc/passwd")) // which the init reads for each command
}
