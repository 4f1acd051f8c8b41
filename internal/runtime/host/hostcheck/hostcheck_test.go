package hostcheck

import (
	"runtime"
	"strings"
	"testing"
	"testing/fstest"
)

func TestChecks(t *testing.T) {
	const scope, arch = "kernel/yama/ptrace_scope", "kernel/arch"
	own, other := "x86_64\n", "aarch64\n"
	if runtime.GOARCH == "arm64" {
		own, other = other, own
	}
	for _, c := range []struct {
		name, sysctl, value string
		pageKiB             int
		// An empty cause means that both runtimes work.
		cause, fix string
		vmWorks    bool
	}{
		{name: "neither Yama nor kernel.arch", sysctl: "other", pageKiB: 4},
		{name: "Ubuntu's scope", sysctl: scope, value: "1\n", pageKiB: 4},
		{name: "native", sysctl: arch, value: own, pageKiB: 4},
		{name: "scope 2", sysctl: scope, value: "2\n", pageKiB: 4, cause: "ptrace_scope is 2", fix: "sysctl -w kernel.yama.ptrace_scope=1", vmWorks: true},
		{name: "scope 3", sysctl: scope, value: "3\n", pageKiB: 4, cause: "ptrace_scope is 3", fix: "reboot"},
		{name: "16 KiB", sysctl: "other", pageKiB: 16, cause: "page size of 16 KiB", fix: "kernel with 4 KiB pages"},
		{name: "64 KiB", sysctl: "other", pageKiB: 64, cause: "page size of 64 KiB", fix: "kernel with 4 KiB pages"},
		{name: "emulated", sysctl: arch, value: other, pageKiB: 4, cause: "this sandpit is for " + runtime.GOARCH, fix: "Install sandpit for linux/"},
	} {
		t.Run(c.name, func(t *testing.T) {
			host := read(fstest.MapFS{c.sysctl: {Data: []byte(c.value)}}, c.pageKiB<<10)
			if err := host.CheckVM(); (err == nil) != (c.cause == "" || c.vmWorks) {
				t.Errorf("for vm: %v", err)
			}
			err := host.CheckGVisor()
			if (err == nil) != (c.cause == "") {
				t.Fatalf("for gvisor: %v", err)
			}
			if err == nil {
				return
			}
			if cause, fix, _ := strings.Cut(err.Error(), "\n"); !strings.Contains(cause, c.cause) || !strings.Contains(fix, c.fix) {
				t.Errorf("got %q, want %q and then %q", err, c.cause, c.fix)
			}
		})
	}
}
