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
	// kernelMiB is what gVisor itself may use, beyond the guest's memory. Package sentry's oomKiller counts on it.
	kernelMiB = 256
	// hostTasks is room for the host threads behind runtime.MaxTasks of the guest's.
	hostTasks = 4 * runtime.MaxTasks
)

// makeup is how a sandbox was put together. gVisor restores a snapshot only
// into the same, whatever a later release would choose. Its JSON is a stored format.
type makeup struct {
	Programs  string          `json:"programs"`
	Disk      fsutil.Checksum `json:"disk"`
	Spec      *specs.Spec     `json:"spec"`
	MemoryMiB int             `json:"memoryMiB"`
	CPUs      int             `json:"cpus"`
	DiskGiB   int             `json:"diskGiB"`
}

func newMakeup(programs string, disk fsutil.Checksum, size runtime.Size) makeup {
	return makeup{programs, disk, containerSpec(size), size.MemoryMiB, min(size.CPUs, goruntime.NumCPU()), size.DiskGiB}
}

func (m makeup) limits() cgroup.Limits {
	return cgroup.Limits{MemoryBytes: int64(m.MemoryMiB+kernelMiB) << 20, CPUs: m.CPUs, Tasks: hostTasks}
}
