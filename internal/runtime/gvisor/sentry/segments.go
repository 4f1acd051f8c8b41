//go:build linux && patchedgvisor

package sentry

import (
	"fmt"

	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/ipc"
)

// maxSegmentID bounds the search for segments, which gVisor numbers from 1 and does not list.
const maxSegmentID = 1 << 20

// removeUnattachedSegment frees the largest System V segment that no process has attached, and reports whether there was one.
// It is the last resort before the host ends the whole guest, which would lose the segment too.
func (o *oomKiller) removeUnattachedSegment(k *kernel.Kernel) bool {
	ctx, registry := k.SupervisorContext(), k.RootIPCNamespace().ShmRegistry()
	var largest ipc.ID
	var largestBytes uint64
	for id, left := ipc.ID(0), registry.ShmInfo().UsedIDs; left > 0 && id < maxSegmentID; id++ {
		segment := registry.FindByID(id)
		if segment == nil {
			continue
		}
		left--
		if stat, err := segment.IPCStat(ctx); err == nil && stat.ShmNattach == 0 && stat.ShmSegsz >= largestBytes {
			largest, largestBytes = id, stat.ShmSegsz
		}
		segment.DecRef(ctx)
	}
	if largestBytes == 0 {
		return false
	}
	if segment := registry.FindByID(largest); segment != nil {
		defer segment.DecRef(ctx)
		o.report(fmt.Sprintf("out of memory: removed System V segment %d, of %d MiB, which no process had attached", largest, largestBytes>>20))
		return segment.MarkDestroyed(ctx) == nil
	}
	return false
}
