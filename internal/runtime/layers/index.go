//go:build linux

// Package layers stores a guest's pages so that a snapshot writes only those that changed.
//
// A layer is a file of pages that is never changed once it is written. An index says which layer has each range of
// the guest's memory and disk, and whatever it leaves out is zeros. A directory with an index and its layers is a chain.
//
// Chains share layers as hard links. So each directory is complete in itself, and the file system
// frees a layer when its last user goes: there is no count to keep, or to lose in a crash.
package layers

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"iter"
	"os"
	"sort"

	"github.com/sandpit/sandpit/internal/util/fsutil"
)

const (
	// IndexFile is in every chain's directory.
	IndexFile = "layers"
	// DiskStart is the position of the first byte of the guest's disk. Its memory starts at zero.
	DiskStart = 1 << 56
	// MaxLayers is the most that a chain has.
	MaxLayers = 16
)

// An index is stored as indexMagic, then little-endian words: the number of layers, three words for each
// layer, and four for each extent. Last is the CRC-32 of all that. This is a stored format.
const (
	indexMagic              = "sandpit layers 1"
	layerWords, extentWords = 3, 4
)

var pageBytes = uint64(os.Getpagesize())

// Range is whole pages, from Start up to End.
type Range struct{ Start, End uint64 }

// Memory and Disk are the positions of those parts of a guest.
var Memory, Disk = Range{0, DiskStart}, Range{DiskStart, 2 * DiskStart}

func (r Range) Bytes() uint64 { return r.End - r.Start }

// Total is the size of ranges that do not overlap.
func Total(ranges []Range) (bytes uint64) {
	for _, r := range ranges {
		bytes += r.Bytes()
	}
	return bytes
}

// follows reports whether r is well formed, and starts at or after end.
func (r Range) follows(end uint64) bool {
	return end <= r.Start && r.Start < r.End && r.End <= Disk.End && (r.Start|r.End)%pageBytes == 0
}

// Extent is a range that lies at Offset in a layer, which Layer gives as an index of [Index.Layers].
type Extent struct {
	Range
	Layer  int
	Offset uint64
}

// within cuts the extent down to a range that it overlaps.
func (e Extent) within(r Range) Extent {
	start := max(e.Start, r.Start)
	return Extent{Range{start, min(e.End, r.End)}, e.Layer, e.Offset + start - e.Start}
}

// Layer is one file of a chain.
type Layer struct {
	// Number is higher than that of any other layer in the chain to which it was added.
	Number   uint64
	Checksum fsutil.Checksum
}

// Name is that of its file.
func (l Layer) Name() string { return fmt.Sprint(layerPrefix, l.Number) }

const layerPrefix = "layer-"

// Index says where each page is. Its layers are oldest first, and its extents are in order.
type Index struct {
	Layers  []Layer
	Extents []Extent
}

// Within yields the parts of the extents that lie in a range.
func (x Index) Within(r Range) iter.Seq[Extent] {
	return func(yield func(Extent) bool) {
		first := sort.Search(len(x.Extents), func(i int) bool { return x.Extents[i].End > r.Start })
		for _, e := range x.Extents[first:] {
			if e.Start >= r.End || !yield(e.within(r)) {
				return
			}
		}
	}
}

// BytesByLayer says how much of a range each layer has.
func (x Index) BytesByLayer(r Range) []int64 {
	bytes := make([]int64, len(x.Layers))
	for e := range x.Within(r) {
		bytes[e.Layer] += int64(e.Bytes())
	}
	return bytes
}

// add appends an extent that follows the last.
func (x *Index) add(e Extent) {
	if n := len(x.Extents); n > 0 {
		if last := &x.Extents[n-1]; last.End == e.Start && last.Layer == e.Layer && last.Offset+last.Bytes() == e.Offset {
			last.End = e.End
			return
		}
	}
	x.Extents = append(x.Extents, e)
}

func (x Index) encode() []byte {
	words := make([]uint64, 0, 1+layerWords*len(x.Layers)+extentWords*len(x.Extents))
	words = append(words, uint64(len(x.Layers)))
	for _, l := range x.Layers {
		words = append(words, l.Number, uint64(l.Checksum.Bytes), uint64(l.Checksum.CRC32C))
	}
	for _, e := range x.Extents {
		words = append(words, e.Start, e.End, uint64(e.Layer), e.Offset)
	}
	data, _ := binary.Append([]byte(indexMagic), binary.LittleEndian, words) // words cannot fail
	return binary.LittleEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
}

var errNotAnIndex = errors.New("it is not an intact index of layers")

// Decode reads the contents of an [IndexFile].
func Decode(data []byte) (x Index, err error) {
	end := len(data) - crc32.Size
	if end < len(indexMagic)+8 || !bytes.HasPrefix(data, []byte(indexMagic)) || crc32.ChecksumIEEE(data[:end]) != binary.LittleEndian.Uint32(data[end:]) {
		return x, errNotAnIndex
	}
	words := make([]uint64, (end-len(indexMagic))/8)
	_, _ = binary.Decode(data[len(indexMagic):], binary.LittleEndian, words) // there is enough data
	count, words := words[0], words[1:]
	if count > MaxLayers || len(words) < layerWords*int(count) {
		return x, errNotAnIndex
	}
	for range count {
		x.Layers = append(x.Layers, Layer{words[0], fsutil.Checksum{Bytes: int64(words[1]), CRC32C: uint32(words[2])}})
		words = words[layerWords:]
	}
	x.Extents = make([]Extent, 0, len(words)/extentWords)
	for last := uint64(0); len(words) >= extentWords; words = words[extentWords:] {
		e := Extent{Range{words[0], words[1]}, int(words[2]), words[3]}
		if !e.follows(last) || words[2] >= count || e.Offset >= DiskStart || int64(e.Offset+e.Bytes()) > x.Layers[e.Layer].Checksum.Bytes {
			return Index{}, errNotAnIndex
		}
		x.Extents, last = append(x.Extents, e), e.End
	}
	return x, nil
}
