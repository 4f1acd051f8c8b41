//go:build linux

package gvisor

import (
	"fmt"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/initclient"
)

const (
	initMount = "/.sandpit"
	initName  = "init"
)

// allCapabilities are the init's, within the guest's own kernel. The init drops those that the app may not have.
var allCapabilities = []string{
	"CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_DAC_READ_SEARCH", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL",
	"CAP_SETGID", "CAP_SETUID", "CAP_SETPCAP", "CAP_LINUX_IMMUTABLE", "CAP_NET_BIND_SERVICE",
	"CAP_NET_BROADCAST", "CAP_NET_ADMIN", "CAP_NET_RAW", "CAP_IPC_LOCK", "CAP_IPC_OWNER", "CAP_SYS_MODULE",
	"CAP_SYS_RAWIO", "CAP_SYS_CHROOT", "CAP_SYS_PTRACE", "CAP_SYS_PACCT", "CAP_SYS_ADMIN", "CAP_SYS_BOOT",
	"CAP_SYS_NICE", "CAP_SYS_RESOURCE", "CAP_SYS_TIME", "CAP_SYS_TTY_CONFIG", "CAP_MKNOD", "CAP_LEASE",
	"CAP_AUDIT_WRITE", "CAP_AUDIT_CONTROL", "CAP_SETFCAP", "CAP_MAC_OVERRIDE", "CAP_MAC_ADMIN", "CAP_SYSLOG",
	"CAP_WAKE_ALARM", "CAP_BLOCK_SUSPEND", "CAP_AUDIT_READ", "CAP_PERFMON", "CAP_BPF", "CAP_CHECKPOINT_RESTORE",
}

// containerSpec says nothing of the app, which the init is told about afterwards.
// The disks arrive as descriptors, so the paths here are only labels.
func containerSpec(size runtime.Size) *specs.Spec {
	const openFiles = 65536
	return &specs.Spec{
		Version:  specs.Version,
		Hostname: initclient.Hostname,
		Root:     &specs.Root{Path: "/"},
		Process: &specs.Process{
			Args: []string{initMount + "/" + initName, egress.GatewayAddr.String()},
			Env:  []string{"GOMAXPROCS=1", "HOME=/"},
			Cwd:  "/",
			Rlimits: []specs.POSIXRlimit{
				{Type: "RLIMIT_NOFILE", Soft: openFiles, Hard: openFiles},
				{Type: "RLIMIT_NPROC", Soft: runtime.MaxTasks, Hard: runtime.MaxTasks},
			},
			Capabilities: &specs.LinuxCapabilities{
				Bounding:  allCapabilities,
				Effective: allCapabilities,
				Permitted: allCapabilities,
			},
		},
		Mounts: []specs.Mount{
			{Destination: initMount, Type: "erofs", Source: "/init", Options: []string{"ro"}},
			{Destination: "/dev/shm", Type: "tmpfs", Source: "shm", Options: []string{"mode=1777", "nosuid", fmt.Sprintf("size=%dm", size.MemoryMiB/2)}},
		},
		Linux: &specs.Linux{},
	}
}
