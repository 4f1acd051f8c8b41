package node

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/host/cgroup"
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

const (
	buildMemoryInterval = 100 * time.Millisecond
	// smallBuildBytes is too little to be worth stopping a build for.
	smallBuildBytes = 256 << 20
)

var errBuildsOutOfMemory = errors.New("the build was stopped because the machine ran short of memory, and it had the most of the builds that were running\n" +
	"Build again when the others have ended")

// buildMemory keeps builds that run side by side out of the memory's reserve. Each one's
// own limit is what was free when it began, so together they could get MicroVMs killed.
type buildMemory struct {
	// free measures what is beyond the reserve.
	free func() int64
	// running is a set of *measuredBuild.
	running sync.Map
}

type measuredBuild struct{ bytes func() int64 }

// watch counts a build until ctx ends, and stops it if it must.
func (m *buildMemory) watch(ctx context.Context, bytes func() int64, stop context.CancelCauseFunc) {
	build := &measuredBuild{bytes}
	m.running.Store(build, nil)
	defer m.running.Delete(build)
	for ticks := time.Tick(buildMemoryInterval); ; {
		select {
		case <-ticks:
			if m.victim() == build {
				stop(errBuildsOutOfMemory)
				time.Sleep(time.Second) // still counted, so that no other is stopped for memory that is on its way back
			}
		case <-ctx.Done():
			return
		}
	}
}

// victim is nil unless memory is short, and there is more than one build.
func (m *buildMemory) victim() (largest *measuredBuild) {
	if m.free() >= 0 {
		return nil
	}
	count, most := 0, int64(smallBuildBytes)
	for key := range m.running.Range {
		build := key.(*measuredBuild)
		count++
		if bytes := build.bytes(); bytes > most {
			largest, most = build, bytes
		}
	}
	if count < 2 {
		return nil
	}
	return largest
}
