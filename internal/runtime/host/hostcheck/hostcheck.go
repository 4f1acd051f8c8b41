// Package hostcheck finds what about a Linux host keeps guests from running, before they fail in obscure ways.
// The last line of each error says what to do.
package hostcheck

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strconv"
	"strings"
)

// pageBytes is the block size of our disks. gVisor maps them, so it refuses blocks smaller than a page.
const pageBytes = 4 << 10

// Yama's scopes: https://docs.kernel.org/admin-guide/LSM/Yama.html.
const ptraceByAdmin, ptraceByNoOne = 2, 3

var architectures = map[string]string{"x86_64": "amd64", "aarch64": "arm64"}

type Host struct {
	// Processor is the architecture of the host's kernel, as a GOARCH. It is empty if unknown, as before Linux 6.1.
	Processor string
	PageBytes int
	// PtraceScope is zero without Yama.
	PtraceScope int
}

func Read() Host { return read(os.DirFS("/proc/sys"), os.Getpagesize()) }

func read(sysctls fs.FS, pageBytes int) Host {
	setting := func(name string) string {
		value, _ := fs.ReadFile(sysctls, name) // not every kernel has it
		return strings.TrimSpace(string(value))
	}
	scope, _ := strconv.Atoi(setting("kernel/yama/ptrace_scope"))
	// Not uname, which an emulator answers for the program that it runs.
	return Host{Processor: architectures[setting("kernel/arch")], PageBytes: pageBytes, PtraceScope: scope}
}

// CheckGVisor returns the first reason why the gvisor runtime cannot run.
func (h Host) CheckGVisor() error { return cmp.Or(h.CheckProcessor(), h.CheckPages(), h.CheckPtrace()) }

// CheckVM does so for the vm runtime. It allows Yama's scope 2, since sandpit has
// CAP_SYS_PTRACE over QEMU, and the gVisor of a RUN step keeps its own.
func (h Host) CheckVM() error {
	if h.PtraceScope == ptraceByAdmin {
		h.PtraceScope = 0
	}
	return h.CheckGVisor()
}

// CheckProcessor fails if sandpit is itself being emulated.
func (h Host) CheckProcessor() error {
	if h.Processor == "" || h.Processor == runtime.GOARCH {
		return nil
	}
	return fmt.Errorf("this sandpit is for %s but the processor is %s, and guests cannot run under an emulator\n"+
		"Install sandpit for linux/%[2]s; in a container, use an image for that platform", runtime.GOARCH, h.Processor)
}

// CheckPages fails on the arm64 kernels that have pages of 16 or 64 KiB.
func (h Host) CheckPages() error {
	if h.PageBytes == pageBytes {
		return nil
	}
	return fmt.Errorf("this machine's kernel has a page size of %d KiB, and sandpit's gVisor needs 4 KiB\n"+
		"Boot a kernel with 4 KiB pages (on a Raspberry Pi 5, put kernel=kernel8.img in config.txt), or use --runtime docker", h.PageBytes>>10)
}

// CheckPtrace fails where gVisor may not attach to its own children. A MicroVM's gVisor has no capability, even under root.
func (h Host) CheckPtrace() error {
	switch {
	case h.PtraceScope == ptraceByAdmin:
		return errors.New("kernel.yama.ptrace_scope is 2, so Yama keeps gVisor, which runs without CAP_SYS_PTRACE, from tracing its own processes\n" +
			"Allow that with `sudo sysctl -w kernel.yama.ptrace_scope=1`, or use --runtime vm or --runtime docker")
	case h.PtraceScope >= ptraceByNoOne:
		return errors.New("kernel.yama.ptrace_scope is 3, so Yama forbids all use of ptrace, which gVisor and the vm runtime need\n" +
			"Set kernel.yama.ptrace_scope=1 in /etc/sysctl.d and reboot, since 3 cannot be lowered, or use --runtime docker")
	}
	return nil
}
