package node

import (
	"context"
	"errors"
	"sync"
	"time"
)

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
