//go:build linux && patchedgvisor

package sentry

import (
	"slices"
	"time"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/mm"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
)

const (
	// prefaultTime bounds the work, since a guest chooses how much it has mapped. The rest faults in as usual.
	prefaultTime = 100 * time.Millisecond
	// prefaultStep is the most that is mapped between two looks at the clock.
	prefaultStep = 8 << 20
	// maxSharedPrefault leaves out an app's large data, of which a first request reads little. Its page tables would be most of a clone's memory.
	maxSharedPrefault = 32 << 20
)

// prefault enters what the guest's processes have mapped in the host's page tables. A restore
// starts with none there, so the first request would fault for each page. It runs no guest code.
func prefault(k *kernel.Kernel) {
	ctx, deadline := k.SupervisorContext(), time.Now().Add(prefaultTime)
	for _, p := range processes(k) {
		if !p.memory.IncUsers() {
			continue
		}
		touchPrograms(ctx, p.memory, deadline)
		mapPresent(p.memory, deadline)
		p.memory.DecUsers(ctx)
	}
}

// touchPrograms has gVisor look up the private mappings of files, which are programs and their libraries.
func touchPrograms(ctx context.Context, memory *mm.MemoryManager, deadline time.Time) {
	var starts []hostarch.Addr
	memory.ReadMapsDataInto(ctx, func(start, _ hostarch.Addr, access hostarch.AccessType, private string, _ uint64, _, _ uint32, inode uint64, _ string) {
		if access.Read && private == "p" && inode != 0 {
			starts = append(starts, start)
		}
	})
	for _, start := range starts {
		if time.Now().After(deadline) {
			return
		}
		_ = memory.HandleUserFault(ctx, start, hostarch.Read, 0) // the guest gets any error when it touches the page
	}
}

// mapPresent maps every range that has pages behind it, but for large shared ones.
func mapPresent(memory *mm.MemoryManager, deadline time.Time) {
	for extent := range memory.Extents() {
		if !extent.Access.Read {
			continue
		}
		for _, present := range presentIn(extent) {
			for start := present.Start; start < present.End; start += prefaultStep {
				step := memmap.FileRange{Start: start, End: min(start+prefaultStep, present.End)}
				if time.Now().After(deadline) || memory.Populate(extent, step) != nil {
					return
				}
			}
		}
	}
}

// presentIn skips holes, which would be given memory if they were faulted in.
func presentIn(extent mm.Extent) []memmap.FileRange {
	file, isMemory := extent.File.(*pgalloc.MemoryFile)
	if !isMemory {
		return []memmap.FileRange{extent.Range} // a file of the image
	}
	present := slices.Collect(file.OwnData(extent.Range))
	if extent.Range.Length() <= maxSharedPrefault {
		present = slices.AppendSeq(present, file.SharedRanges(extent.Range))
	}
	return present
}
