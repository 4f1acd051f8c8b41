//go:build linux && patchedgvisor

package sentry

import (
	"fmt"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/mm"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime/gvisor/sentry/abi"
)

// The host kills a sentry that is 256 MiB over its guest's limit, so the three sizes together must be less.
const (
	// sentryAllowance is how much of the sentry's own memory does not count as the guest's.
	sentryAllowance = 128 << 20
	// overshoot is how far a guest may get past its limit between two checks.
	overshoot = 64 << 20
	// growthPerKill is how much more a guest that stays past its limit must take for each further kill.
	growthPerKill = 32 << 20
	// bytesPerSecond is the fastest that one CPU is assumed to fill new memory.
	bytesPerSecond = 4 << 30

	minCheckInterval = 2 * time.Millisecond
	maxCheckInterval = 100 * time.Millisecond
)

// oomKiller kills the largest process of a guest that is out of memory, as Linux does. gVisor
// never refuses memory, so otherwise the host's limit would end the whole guest.
type oomKiller struct {
	limit int64
	cpus  int
	// output is the guest's output file, for a record of each kill.
	output *os.File

	mu     sync.Mutex
	paused bool
	// dying are the killed processes that have not exited yet.
	dying []process
	// tolerated is how far past the limit the guest may be without another kill. It is zero until the first.
	tolerated int64
}

// newOOMKiller must be called before gVisor takes over the guest's descriptors.
func newOOMKiller(settings abi.Settings) (*oomKiller, error) {
	output, err := unix.Dup(abi.GuestStdoutFD)
	if err != nil {
		return nil, err
	}
	return &oomKiller{limit: settings.MemoryBytes, cpus: max(settings.CPUs, 1), output: os.NewFile(uintptr(output), "output")}, nil
}

// watch checks more often as the guest nears its limit, and never while it is idle.
func (o *oomKiller) watch(k *kernel.Kernel) {
	pgalloc.ThrottleAbove.Store(uint64(o.limit + overshoot/2))
	for {
		room := max(o.check(k), 0) + overshoot
		interval := time.Duration(float64(room) / float64(o.cpus) / bytesPerSecond * float64(time.Second))
		k.WaitForTaskActivity(nil)
		time.Sleep(min(max(interval, minCheckInterval), maxCheckInterval))
	}
}

// setPaused brackets a snapshot, whose use of the sentry's memory must not count against the guest.
func (o *oomKiller) setPaused(paused bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.paused = paused
	if !paused && sentryBytes() > sentryAllowance {
		debug.FreeOSMemory()
	}
}

// check kills at most one process, and returns how much memory the guest has left.
func (o *oomKiller) check(k *kernel.Kernel) (room int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.paused {
		return 0
	}
	afterKill := len(o.dying) > 0
	o.dying = slices.DeleteFunc(o.dying, process.hasExited)
	room = o.limit - usedBytes(k)
	if room >= 0 {
		o.tolerated = 0
		return room
	}
	excess := o.excessBytes(k)
	if excess > o.tolerated && sentryBytes() > sentryAllowance {
		debug.FreeOSMemory() // the sentry's garbage is no reason to kill
		excess = o.excessBytes(k)
	}
	if excess > overshoot && residentBytes(k) < excess && o.removeUnattachedSegment(k) {
		return room
	}
	// A kill may free a memfd only later, or System V memory never. Neither is a reason to kill another process.
	if excess > o.tolerated && afterKill && residentBytes(k) < excess { // the victim took more before it died
		o.tolerated = excess + growthPerKill
	}
	if excess > o.tolerated {
		o.tolerated = min(excess, overshoot) + growthPerKill
		o.killLargest(k)
	}
	return room
}

// excessBytes is how far past its limit the guest will be when what is on its way back to the host has gone.
func (o *oomKiller) excessBytes(k *kernel.Kernel) int64 {
	// A page belongs first to a dying process, then to the freed memory, and then to the host. Reading in that
	// order never misses a page that moves meanwhile, which would cause a needless second kill.
	var returning int64
	for _, p := range o.dying {
		returning += sumExtents(k, p.memory, memmap.FileRange.Length)
	}
	returning += int64(k.MemoryFile().FreedBytes())
	return usedBytes(k) - returning - o.limit
}

func (o *oomKiller) killLargest(k *kernel.Kernel) {
	var victim *process
	var victimBytes, highestScore int64
	all := processes(k)
	for _, p := range all {
		if p.sharesMemory(all[0]) || slices.ContainsFunc(o.dying, p.sharesMemory) { // the first is the init
			continue
		}
		// If all are small, the memory is in files or buffers, and the newest is a likelier cause than the app.
		// Unlike on Linux, a process cannot exempt itself: that would only end the guest instead.
		held := sumExtents(k, p.memory, k.MemoryFile().ResidentBytes)
		score := max(held, o.limit/16) + int64(p.task.OOMScoreAdj())*(o.limit/1000)
		if victim == nil || score >= highestScore {
			victim, victimBytes, highestScore = &p, held, score
		}
	}
	if victim == nil {
		return
	}
	// First, so that it comes before the exit record if the victim is the app.
	o.report(fmt.Sprintf("out of memory: killed process %d (%q), which held %d MiB of the MicroVM's %d MiB",
		victim.id, victim.task.Name(), min(victimBytes, o.limit)>>20, o.limit>>20))
	o.dying = append(o.dying, *victim)
	for _, p := range all {
		if p.sharesMemory(*victim) {
			_ = k.SendExternalSignalThreadGroup(p.task.ThreadGroup(), kernel.SignalInfoPriv(linux.SIGKILL)) // it may have ended by itself
		}
	}
}

// report keeps to the bound on the output file, which may have no reader.
func (o *oomKiller) report(text string) {
	var stat unix.Stat_t
	if unix.Fstat(int(o.output.Fd()), &stat) == nil && stat.Blocks*512 < guest.MaxBacklogBytes {
		_, _ = o.output.Write(guest.Record{Kind: guest.OutOfMemory, Text: []byte(text)}.Append(nil)) // a full disk must not stop the kill
	}
}

// usedBytes is the guest's memory, and what the sentry holds for it beyond the allowance: files, sockets, threads.
func usedBytes(k *kernel.Kernel) int64 {
	total, _ := k.MemoryFile().TotalUsage() // fstat of an open file
	// The host maps a page in a process and in the sentry, each with an entry of 8 bytes, and indexes it too.
	pageTables := int64(total) / 128
	return int64(total) + max(sentryBytes()+pageTables-sentryAllowance, 0)
}

// residentBytes is the most that killing every process could free.
func residentBytes(k *kernel.Kernel) (bytes int64) {
	for _, p := range processes(k) {
		bytes += sumExtents(k, p.memory, k.MemoryFile().ResidentBytes)
	}
	return bytes
}

func sentryBytes() int64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() - samples[1].Value.Uint64())
}

// sumExtents measures a process's memory. It leaves out mapped files of the image and the disk, which the host can page out.
func sumExtents(k *kernel.Kernel, memory *mm.MemoryManager, measure func(memmap.FileRange) uint64) (bytes int64) {
	for extent := range memory.Extents() {
		if extent.File == memmap.File(k.MemoryFile()) {
			bytes += int64(measure(extent.Range))
		}
	}
	return bytes
}
