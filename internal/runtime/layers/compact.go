//go:build linux

package layers

import (
	"cmp"
	"maps"
	"slices"
)

const (
	// A window is the unit in which scattered pages are put back together.
	windowBytes = 2 << 20
	// maxSeams bounds the places where neighbouring pages are apart on disk. Each costs a guest a page fault and a mapping.
	maxSeams = 8192
)

// compaction is what a snapshot writes again although it has not changed, so that its chain stays short and small.
type compaction struct {
	layers  []bool
	windows map[uint64]bool
}

func (c compaction) rewrites(e Extent) bool {
	return c.layers[e.Layer] || c.windows[e.Start/windowBytes]
}

// planCompaction looks at what is left of a chain, which is all that the guest has not freed.
// Pages that this snapshot replaces still count, so their space is taken back by the next one.
func planCompaction(left Index) compaction {
	return compaction{layersToMerge(left), windowsToJoin(left)}
}

// layersToMerge picks those that are mostly dead and, if there is no room for one more, the smaller half.
// So each byte is written again only a few times, however many snapshots follow.
func layersToMerge(x Index) []bool {
	live := x.BytesByLayer(Range{End: 2 * DiskStart})
	merge := make([]bool, len(x.Layers))
	var kept []int
	for i, l := range x.Layers {
		if merge[i] = 2*live[i] < l.Checksum.Bytes; !merge[i] {
			kept = append(kept, i)
		}
	}
	if len(kept) >= MaxLayers {
		slices.SortStableFunc(kept, func(a, b int) int { return cmp.Compare(live[a], live[b]) })
		for _, i := range kept[:MaxLayers/2] {
			merge[i] = true
		}
	}
	return merge
}

// windowsToJoin picks the most scattered, until the rest have few enough seams.
func windowsToJoin(x Index) map[uint64]bool {
	seams, total := map[uint64]int{}, 0
	for i := 1; i < len(x.Extents); i++ {
		if at := x.Extents[i].Start; at == x.Extents[i-1].End && at%windowBytes != 0 {
			seams[at/windowBytes]++
			total++
		}
	}
	if total <= maxSeams {
		return nil
	}
	join := map[uint64]bool{}
	mostFirst := func(a, b uint64) int { return cmp.Or(cmp.Compare(seams[b], seams[a]), cmp.Compare(a, b)) }
	for _, window := range slices.SortedFunc(maps.Keys(seams), mostFirst) {
		join[window] = true
		if total -= seams[window]; total <= maxSeams {
			break
		}
	}
	return join
}
