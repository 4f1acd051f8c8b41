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
	// Layered is false for the programs of the first release, which save all pages in one file.
	Layered bool `json:"layered,omitempty"`
}

func newGuestConfig(p programs, disk fsutil.Checksum, size runtime.Size) guestConfig {
	return guestConfig{p.id, disk, containerSpec(size), size.MemoryMiB, min(size.CPUs, goruntime.NumCPU()), size.DiskGiB, !p.unlayered}
}

// maxPagesBytes and maxStateBytes are more than any sentry that has not been taken over has to save.
func (m guestConfig) maxPagesBytes() uint64 {
	return uint64(2*m.limits().MemoryBytes) + uint64(m.DiskGiB)<<30
}
func (m guestConfig) maxStateBytes() int64 { return 2 * m.limits().MemoryBytes }

func (m guestConfig) limits() cgroup.Limits {
	return cgroup.Limits{MemoryBytes: int64(m.MemoryMiB+sentryMiB) << 20, CPUs: m.CPUs, Tasks: hostTasks}
}
