// Package scribble is a model of a guest's memory and files, and random changes to them.
// Its app makes the same changes in a real guest, so that any byte out of place is found.
package scribble

import (
	"encoding/binary"
	"hash/crc32"
	"math/rand/v2"
	"slices"
)

// Package is the app's.
const Package = "github.com/sandpit/sandpit/internal/testkit/scribble/app"

// PageBytes is a multiple of any host's page size.
const PageBytes = 64 << 10

// A Region is one kind of storage.
type Region int

const (
	Private Region = iota
	SharedAnonymous
	DiskFile
	MemoryFile
	// Forked is Private as a child process has had it since its fork. Nothing writes to it.
	Forked
	Regions
)

// Sizes are those of the regions. Together they are more than a guest keeps for itself after a snapshot.
var Sizes = [Regions]int{Private: 24 << 20, SharedAnonymous: 2 << 20, DiskFile: 12 << 20, MemoryFile: 2 << 20, Forked: 24 << 20}

// A Kind is a way of changing a region.
type Kind int

const (
	// Store writes through a mapping.
	Store Kind = iota
	// SystemCall has the guest's kernel write: pwrite to a file, or a read into memory.
	SystemCall
	// Discard makes zeros: MADV_DONTNEED for memory, or cutting a file short and extending it.
	Discard
	// Move gives Private another address.
	Move
	// Fork replaces the child process. The child writes to its copy of the range, if there is one.
	Fork
	// Remap maps and unmaps DiskFile Length times, which changes nothing.
	Remap
)

// Change is one step.
type Change struct {
	Kind           Kind
	Region         Region
	Offset, Length int
	Seed           uint64
}

// Data is what the change writes.
func (c Change) Data() []byte {
	var seed [32]byte
	binary.LittleEndian.PutUint64(seed[:], c.Seed)
	data := make([]byte, c.Length)
	_, _ = rand.NewChaCha8(seed).Read(data) // it cannot fail
	return data
}

// Fill returns changes that write all of every region that can be written.
func Fill(random *rand.Rand) (changes []Change) {
	for region := range Forked {
		changes = append(changes, Change{Store, region, 0, Sizes[region], random.Uint64()})
	}
	return changes
}

// Random returns a change. Most are small.
func Random(random *rand.Rand) Change {
	c := Change{Region: Region(random.IntN(int(Forked))), Seed: random.Uint64()}
	c.Kind = []Kind{Store, Store, Store, Store, Store, SystemCall, SystemCall, SystemCall, SystemCall, Discard, Move, Fork}[random.IntN(12)]
	if c.Kind == Move || c.Kind == Fork || c.Kind == Discard && c.Region == SharedAnonymous {
		c.Region = Private
	}
	size := Sizes[c.Region]
	c.Offset = random.IntN(size)
	c.Length = min(1+random.IntN(1<<random.IntN(23)), size-c.Offset)
	switch {
	case c.Kind == Discard && c.Region == Private:
		c.Offset, c.Length = c.Offset/PageBytes*PageBytes, (c.Length+PageBytes-1)/PageBytes*PageBytes
		c.Length = min(c.Length, size-c.Offset)
	case c.Kind == Discard:
		c.Offset = size - c.Length
	}
	return c
}

// Model is what each region should hold.
type Model [Regions][]byte

// New returns the model of a guest that has just started.
func New() (m Model) {
	for region, size := range Sizes {
		m[region] = make([]byte, size)
	}
	return m
}

func (m Model) Clone() Model {
	for region := range m {
		m[region] = slices.Clone(m[region])
	}
	return m
}

func (m Model) Apply(c Change) {
	switch c.Kind {
	case Store, SystemCall:
		copy(m[c.Region][c.Offset:], c.Data())
	case Discard:
		clear(m[c.Region][c.Offset:][:c.Length])
	case Fork:
		copy(m[Forked], m[Private])
		copy(m[Forked][c.Offset:], c.Data())
	case Move, Remap:
	}
}

// Sums has, for each region, the checksum of each way in which the app can read it.
type Sums [Regions][]uint32

// Sum is the checksum in Sums.
func Sum(data []byte) uint32 { return crc32.ChecksumIEEE(data) }
