//go:build linux

package gvisor

import (
	goruntime "runtime"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/host/cgroup"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

const (
	// sentryMiB is what gVisor itself may use, beyond the guest's memory. Package sentry's oomKiller counts on it.
	sentryMiB = 256
	// hostTasks is room for the host threads behind runtime.MaxTasks of the guest's.
	hostTasks = 4 * runtime.MaxTasks
)

// guestConfig is how a guest was set up. gVisor restores a snapshot only with the same setup,
// whatever a later release would choose. Its JSON is a stored format.
type guestConfig struct {
	Programs  string          `json:"programs"`
	Disk      fsutil.Checksum `json:"disk"`
	Spec      *specs.Spec     `json:"spec"`
	MemoryMiB int             `json:"memoryMiB"`
	CPUs      int             `json:"cpus"`
	DiskGiB   int             `json:"diskGiB"`
}

func newGuestConfig(programs string, disk fsutil.Checksum, size runtime.Size) guestConfig {
	return guestConfig{programs, disk, containerSpec(size), size.MemoryMiB, min(size.CPUs, goruntime.NumCPU()), size.DiskGiB}
}

func (m guestConfig) limits() cgroup.Limits {
	return cgroup.Limits{MemoryBytes: int64(m.MemoryMiB+sentryMiB) << 20, CPUs: m.CPUs, Tasks: hostTasks}
}
