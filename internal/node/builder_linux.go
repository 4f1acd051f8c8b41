package node

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/host/cgroup"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

const (
	// builderMiB is what BuildKit and gVisor may use, beyond the memory of the steps.
	builderMiB = 1024
	// builderTasks is room for the host threads behind a step's processes.
	builderTasks = 4 * runtime.MaxTasks
	// groupRecordPrefix begins the files, in a session, that name the cgroups of its builds.
	groupRecordPrefix = "cgroup-"
)

// boundedBuilder gives each build the limits of the guest that it is for.
type boundedBuilder struct {
	build.Builder
	cgroups    *cgroup.Tree
	sessionDir string
	memory     *buildMemory
}

func (b boundedBuilder) build(ctx context.Context, request build.Request) (_ *build.Image, err error) {
	record, size := filepath.Join(b.sessionDir, groupRecordPrefix+rand.Text()), request.Size
	// No more than is free, or a greedy step would get MicroVMs killed.
	stepsMiB := min(int64(size.MemoryMiB), max(b.memory.free()>>20-builderMiB, 0))
	group, err := b.cgroups.New(record, cgroup.Limits{MemoryBytes: (stepsMiB + builderMiB) << 20, CPUs: size.CPUs, Tasks: builderTasks})
	if err != nil {
		return nil, err
	}
	defer func() {
		if group.Remove() == nil { // it is empty, and costs next to nothing if it stays
			os.Remove(record)
		}
	}()
	request.Group = group
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go b.memory.watch(ctx, group.UnreclaimableBytes, stop)
	image, err := b.Build(ctx, request)
	if err != nil && group.RanOutOfMemory() {
		err = fmt.Errorf("%w\nThe build ran out of memory. It had %d MiB: four times minimumMemory and 1 GiB more, or what is free if that is less",
			err, stepsMiB+builderMiB)
	}
	return image, err
}

// rememberDisks gives a runtime the checksum of each new disk, so that it need not read the disk before it starts the app.
func rememberDisks(buildDisk buildFunc, checksums *fsutil.Checksums) buildFunc {
	return func(ctx context.Context, request build.Request) (*build.Image, error) {
		image, err := buildDisk(ctx, request)
		if err != nil {
			return nil, err
		}
		disk, err := os.Open(request.Disk)
		if err != nil {
			return nil, err
		}
		defer disk.Close()
		return image, checksums.Remember(disk, fsutil.Checksum{Bytes: image.DiskBytes, CRC32C: image.DiskCRC32C})
	}
}

// clearBuilds removes the cgroups of a dead process's builds, which end by themselves.
func clearBuilds(sessionDir string) (err error) {
	entries, _ := os.ReadDir(sessionDir)
	for _, entry := range entries {
		if matched, _ := filepath.Match(groupRecordPrefix+"*", entry.Name()); matched {
			err = errors.Join(err, cgroup.Load(filepath.Join(sessionDir, entry.Name())).Remove())
		}
	}
	return err
}
