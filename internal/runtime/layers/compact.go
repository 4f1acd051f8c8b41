//go:build linux

package layers

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sandpit/sandpit/internal/util/fsutil"
)

const (
	// A window is the unit in which scattered pages are put back together.
	windowBytes = 2 << 20
	// maxSeams bounds the places where neighbouring pages are apart on disk. Each costs a guest a page fault and a mapping.
	maxSeams = 8192
	// Compaction that can wait may write leastBudget, or half of what is free beyond the most that the disk's reserve can be.
	leastBudget, reserveBytes = 16 << 20, 2 << 30
)

// compaction is what a snapshot writes again although it has not changed, so that its chain stays short and small.
type compaction struct {
	layers  []bool
	windows map[uint64]bool
}

func (c compaction) rewrites(e Extent) bool {
	return c.layers[e.Layer] || c.windows[e.Start/windowBytes]
}

// budgetIn is how much compaction may write in dir. A snapshot is admitted only for what the guest has changed.
func budgetIn(dir string) int64 {
	free, _ := fsutil.Available(dir) // the write itself says what is wrong
	return max(leastBudget, (free-reserveBytes)/2)
}

// planCompaction looks at what is left of a chain, which is all that the guest has not freed.
// Pages that this snapshot replaces still count, so their space is taken back by the next one.
func planCompaction(left Index, budget int64) compaction {
	merge, budget := layersToMerge(left, budget)
	return compaction{merge, windowsToJoin(left, budget)}
}

// layersToMerge picks those that are mostly dead and, whatever the budget, the smaller half if there is no room for one more.
// So each byte is written again only a few times, however many snapshots follow.
func layersToMerge(x Index, budget int64) (merge []bool, budgetLeft int64) {
	live := x.BytesByLayer(Range{Memory.Start, Disk.End})
	merge = make([]bool, len(x.Layers))
	var kept []int
	for i, l := range x.Layers {
		if merge[i] = 2*live[i] < l.Checksum.Bytes && live[i] <= budget; merge[i] {
			budget -= live[i]
		} else {
			kept = append(kept, i)
		}
	}
	if len(kept) >= MaxLayers {
		slices.SortStableFunc(kept, func(a, b int) int { return cmp.Compare(live[a], live[b]) })
		for _, i := range kept[:MaxLayers/2] {
			merge[i] = true
		}
	}
	return merge, budget
}

// windowsToJoin picks the most scattered, until the rest have few enough seams.
func windowsToJoin(x Index, budget int64) map[uint64]bool {
	seams, total := map[uint64]int{}, 0
	for i := 1; i < len(x.Extents); i++ {
		if at := x.Extents[i].Start; at == x.Extents[i-1].End && at%windowBytes != 0 {
			seams[at/windowBytes]++
			total++
		}
	}
	join := map[uint64]bool{}
	mostFirst := func(a, b uint64) int { return cmp.Or(cmp.Compare(seams[b], seams[a]), cmp.Compare(a, b)) }
	for _, window := range slices.SortedFunc(maps.Keys(seams), mostFirst) {
		if total <= maxSeams || budget < windowBytes {
			break
		}
		join[window], total, budget = true, total-seams[window], budget-windowBytes
	}
	return join
}
