//go:build linux

package layers

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// model is a guest whose pages are a slice. Its directory has its last chain.
type model struct {
	t         *testing.T
	dir       string
	checksums *fsutil.Checksums
	pages     []byte
	// shared says of each page whether the guest has left it as the last chain has it.
	shared []bool
}

func newModel(t *testing.T, pages int) *model {
	return &model{t, t.TempDir(), &fsutil.Checksums{}, make([]byte, pages*int(pageBytes)), make([]bool, pages)}
}

func (m *model) page(i int) []byte { return m.pages[i*int(pageBytes):][:pageBytes] }

func (m *model) fill(random *rand.Rand, first, count int) {
	for i := first; i < min(first+count, len(m.shared)); i++ {
		page := m.page(i)
		page[random.IntN(len(page))] += byte(1 + random.IntN(255))
		m.shared[i] = false
	}
}

func (m *model) content() Content {
	c := Content{Pages: bytes.NewReader(m.pages)}
	for start, end := 0, 0; start < len(m.shared); start = end {
		for end < len(m.shared) && m.shared[end] == m.shared[start] {
			end++
		}
		if r := (Range{uint64(start) * pageBytes, uint64(end) * pageBytes}); m.shared[start] {
			c.Unchanged = append(c.Unchanged, r)
		} else {
			c.Touched = append(c.Touched, r)
		}
	}
	return c
}

func (m *model) write(dir string, content Content) (Index, error) {
	last, err := Open(m.dir)
	if errors.Is(err, os.ErrNotExist) {
		last, err = &Chain{}, nil
	}
	m.must(err)
	defer last.Close()
	return Writer{Last: last, Checksums: m.checksums}.Write(m.t.Context(), dir, content)
}

// snapshot returns the new chain's directory, and how many bytes of pages it wrote.
func (m *model) snapshot() (dir string, written int64) {
	m.t.Helper()
	dir = m.t.TempDir()
	old, _ := ReadIndex(m.dir)
	index, err := m.write(dir, m.content())
	m.must(err)
	for _, l := range index.Layers {
		if !slices.Contains(old.Layers, l) {
			written += l.Checksum.Bytes
		}
	}
	m.continueFrom(dir)
	return dir, written
}

func (m *model) continueFrom(dir string) {
	chain, err := Open(dir)
	m.must(err)
	defer chain.Close()
	m.must(chain.LinkTo(m.dir))
	clear(m.shared)
	for _, e := range chain.Extents {
		for at := e.Start; at < e.End; at += pageBytes {
			m.shared[at/pageBytes] = true
		}
	}
}

func (m *model) read(dir string) []byte {
	m.t.Helper()
	chain, err := Open(dir)
	m.must(err)
	defer chain.Close()
	pages := make([]byte, len(m.pages))
	for _, e := range chain.Extents {
		m.must(chain.ReadExtent(pages[e.Start:], e))
	}
	return pages
}

func (m *model) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func seeded(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 0)) }

func TestEveryChainOfAFamilyKeepsItsContent(t *testing.T) {
	for seed := range uint64(4) {
		random := seeded(seed)
		family, snapshots := []*model{newModel(t, 300)}, map[string][]byte{}
		for range 80 {
			m := family[random.IntN(len(family))]
			for range random.IntN(5) {
				first, count := random.IntN(len(m.shared)), 1+random.IntN(1<<random.IntN(8))
				if m.fill(random, first, count); random.IntN(4) == 0 {
					clear(m.pages[first*int(pageBytes) : min(first+count, len(m.shared))*int(pageBytes)])
				}
			}
			m.shared[random.IntN(len(m.shared))] = false // copied, and perhaps not changed
			dir, _ := m.snapshot()
			snapshots[dir] = slices.Clone(m.pages)
			if len(family) < 3 && random.IntN(10) == 0 {
				child := newModel(t, len(m.shared))
				copy(child.pages, m.pages)
				child.continueFrom(dir)
				family = append(family, child)
			}
		}
		for dir, want := range snapshots {
			if !bytes.Equal(family[0].read(dir), want) {
				t.Fatalf("seed %d: %s differs from what was saved", seed, dir)
			}
		}
	}
}

func TestOnlyChangedPagesAreWritten(t *testing.T) {
	m, random := newModel(t, 1024), seeded(1)
	m.fill(random, 0, 512)
	if _, written := m.snapshot(); written != 512*int64(pageBytes) {
		t.Errorf("the first snapshot wrote %d bytes of 512 pages and as many of zeros", written)
	}
	m.fill(random, 7, 1)
	m.fill(random, 100, 2)
	clear(m.shared) // as if it had copied everything
	if _, written := m.snapshot(); written != 3*int64(pageBytes) {
		t.Errorf("wrote %d bytes for 3 pages", written)
	}
	if dir, written := m.snapshot(); written != 0 || len(fileNames(t, dir)) != 3 {
		t.Errorf("with no change it wrote %d bytes, and has the files %q", written, fileNames(t, dir))
	}
}

func fileNames(t *testing.T, dir string) []string {
	names, err := filepath.Glob(filepath.Join(dir, "*"))
	if err != nil {
		t.Fatal(err)
	}
	return names
}

func TestAThousandSnapshotsStaySmall(t *testing.T) {
	const pages, changed, rounds = 2048, 8, 1000
	m, random := newModel(t, pages), seeded(2)
	m.fill(random, 0, pages)
	m.snapshot()
	var total int64
	for round := range rounds {
		for range changed {
			m.fill(random, random.IntN(pages), 1)
		}
		dir, written := m.snapshot()
		total += written
		m.must(os.RemoveAll(dir))
		size, err := fsutil.Size(m.dir)
		m.must(err)
		if files := len(fileNames(t, m.dir)); files > 1+MaxLayers || size > 2*int64(len(m.pages)) {
			t.Fatalf("after %d snapshots there are %d files of %d bytes", round, files, size)
		}
	}
	if most := 8 * rounds * changed * int64(pageBytes); total > most {
		t.Errorf("compaction brought the bytes written to %d, over %d", total, most)
	}
	if !bytes.Equal(m.read(m.dir), m.pages) {
		t.Error("the last chain differs from the guest")
	}
}

func TestScatteredPagesArePutBackTogether(t *testing.T) {
	m, random := newModel(t, 3*maxSeams/2), seeded(3)
	m.fill(random, 0, len(m.shared))
	m.snapshot()
	for i := 0; i < len(m.shared); i += 2 {
		m.fill(random, i, 1)
	}
	m.snapshot()
	dir, _ := m.snapshot()
	index, err := ReadIndex(dir)
	m.must(err)
	if most := maxSeams + len(m.pages)/windowBytes + 1; len(index.Extents) > most || !bytes.Equal(m.read(dir), m.pages) {
		t.Errorf("%d extents, where %d are the most, or the content differs", len(index.Extents), most)
	}
}

func TestFreedPagesGiveBackTheirSpace(t *testing.T) {
	m := newModel(t, 1024)
	m.fill(seeded(4), 0, 1024)
	m.snapshot()
	index, err := m.write(t.TempDir(), Content{Unchanged: []Range{{0, 10 * pageBytes}}})
	if err != nil || len(index.Layers) != 1 || index.Layers[0].Checksum.Bytes != 10*int64(pageBytes) {
		t.Errorf("10 pages are kept in %+v: %v", index.Layers, err)
	}
}

func TestCompactionWaitsForRoom(t *testing.T) {
	const gib = 1 << 30
	mostlyDead := Index{[]Layer{{1, fsutil.Checksum{Bytes: 8 * gib}}}, []Extent{{Range: Range{0, 3 * gib}}}}
	for budget, want := range map[int64]bool{2 * gib: false, 3 * gib: true} {
		if got := planCompaction(mostlyDead, budget).rewrites(mostlyDead.Extents[0]); got != want {
			t.Errorf("with room for %d GiB, whether it writes 3 again is %t", budget/gib, got)
		}
	}
}

func TestDamageIsNotCarriedIntoANewChain(t *testing.T) {
	for name, kept := range map[string]uint64{"linked": 1024, "merged": 10} {
		t.Run(name, func(t *testing.T) {
			m := newModel(t, 1024)
			m.fill(seeded(5), 0, 1024)
			m.snapshot()
			path := filepath.Join(m.dir, "layer-1")
			info, err := os.Stat(path)
			m.must(err)
			m.must(os.WriteFile(path, make([]byte, info.Size()), 0o600))
			if name == "merged" { // as when the disk decays, which the cache of checksums cannot see
				m.must(os.Chtimes(path, info.ModTime(), info.ModTime()))
			} else {
				m.checksums = &fsutil.Checksums{}
			}
			if _, err := m.write(t.TempDir(), Content{Unchanged: []Range{{0, kept * pageBytes}}}); err == nil || !strings.Contains(err.Error(), "layer-1 has changed") {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestBadListsOfPagesAreRefused(t *testing.T) {
	m, p := newModel(t, 64), pageBytes
	m.fill(seeded(6), 0, 16)
	m.snapshot()
	for name, content := range map[string]Content{
		"unaligned":      {Touched: []Range{{1, p}}},
		"backwards":      {Touched: []Range{{2 * p, p}}},
		"overlapping":    {Touched: []Range{{0, 2 * p}}, Unchanged: []Range{{p, 3 * p}}},
		"beyond the end": {Touched: []Range{{0, 1 << 63}}},
		"never stored":   {Unchanged: []Range{{0, 32 * p}}},
	} {
		if _, err := m.write(t.TempDir(), content); !errors.Is(err, errBadRanges) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestALinkCutShortLeavesAWholeChain(t *testing.T) {
	m, random := newModel(t, 64), seeded(7)
	m.fill(random, 0, 64)
	m.snapshot()
	before := slices.Clone(m.pages)
	m.fill(random, 0, 64)
	dir := t.TempDir()
	_, err := m.write(dir, m.content())
	m.must(err)
	chain, err := Open(dir)
	m.must(err)
	defer chain.Close()
	m.must(os.Remove(filepath.Join(dir, IndexFile))) // so that it stops between the layers and the index
	if chain.LinkTo(m.dir) == nil || !bytes.Equal(m.read(m.dir), before) {
		t.Fatal("the old chain is not whole")
	}
	m.fill(random, 0, 64) // the next layer has the number of the one that was left
	if m.snapshot(); !bytes.Equal(m.read(m.dir), m.pages) || len(fileNames(t, m.dir)) != 2 {
		t.Errorf("the next chain is wrong, or has more than it needs: %q", fileNames(t, m.dir))
	}
}

func TestAnyChangedByteOfAnIndexIsFound(t *testing.T) {
	data := Index{[]Layer{{1, fsutil.Checksum{Bytes: 1 << 20}}}, []Extent{{Range{0, pageBytes}, 0, pageBytes}}}.encode()
	if _, err := Decode(data); err != nil {
		t.Fatal(err)
	}
	for i := range data {
		changed := slices.Clone(data)
		changed[i] ^= 1
		_, changedErr := Decode(changed)
		if _, shortErr := Decode(data[:i]); changedErr == nil || shortErr == nil {
			t.Errorf("byte %d: changed gives %v, and cut off %v", i, changedErr, shortErr)
		}
	}
}
