//go:build linux && patchedgvisor

package sentry

import (
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/mm"
)

const (
	// prefaultTime bounds the work, since a guest chooses how much it has mapped. The rest faults in as usual.
	prefaultTime = 100 * time.Millisecond
	// prefaultStep is the most that is mapped between two looks at the clock.
	prefaultStep = 8 << 20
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

// mapPresent maps every range that has pages behind it.
func mapPresent(memory *mm.MemoryManager, deadline time.Time) {
	for extent := range memory.Extents() {
		for rest := extent.Range; extent.Access.Read; {
			if time.Now().After(deadline) {
				return
			}
			data, found := nextData(extent.File, rest)
			start := extent.Start + hostarch.Addr(data.Start-extent.Range.Start)
			if !found || memory.AddressSpace().MapFile(start, extent.File, data, extent.Access, true) != nil {
				break
			}
			rest.Start = data.End
		}
	}
}

// nextData skips holes, which would be given memory if they were faulted in.
func nextData(file memmap.File, within memmap.FileRange) (data memmap.FileRange, found bool) {
	if within.Length() == 0 {
		return data, false
	}
	fd, err := file.DataFD(within)
	if err != nil {
		return data, false
	}
	start, err := unix.Seek(fd, int64(within.Start), unix.SEEK_DATA)
	if err != nil || uint64(start) >= within.End {
		return data, false
	}
	end, err := unix.Seek(fd, start, unix.SEEK_HOLE)
	data.Start = hostarch.PageRoundDown(uint64(start))
	data.End = min(hostarch.MustPageRoundUp(uint64(end)), within.End, data.Start+prefaultStep)
	return data, err == nil
}
