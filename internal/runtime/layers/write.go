//go:build linux

package layers

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/sandpit/sandpit/internal/util/fsutil"
)

const (
	// stepBytes is how much is compared at a time. It fits a processor's cache, and divides windowBytes.
	stepBytes = 256 << 10
	// Zeros are left out only where they fill a block, since each gap costs a guest a page fault.
	blockBytes = 64 << 10
)

var (
	errBadRanges = errors.New("the guest's list of its pages is not valid")
	zeros        [blockBytes]byte
	buffers      = sync.Pool{New: func() any { return new([2][stepBytes]byte) }}
)

// Content is a halted guest's memory and disk. What neither list covers is zeros. The lists may be hostile.
type Content struct {
	// Unchanged is known to be as in the last chain, and is not read.
	Unchanged []Range
	// Touched may have changed. It is read from Pages, and compared with the last chain.
	Touched []Range
	Pages   io.ReaderAt
}

// span is a range of a Content.
type span struct {
	Range
	touched bool
}

// spans puts both lists in one order.
func (c Content) spans() ([]span, error) {
	spans := make([]span, 0, len(c.Unchanged)+len(c.Touched))
	for _, r := range c.Unchanged {
		spans = append(spans, span{r, false})
	}
	for _, r := range c.Touched {
		spans = append(spans, span{r, true})
	}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.Start, b.Start) })
	var end uint64
	for _, s := range spans {
		if !s.follows(end) {
			return nil, errBadRanges
		}
		end = s.End
	}
	return spans, nil
}

// Writer writes the chain that follows Last.
type Writer struct {
	Last      *Chain
	Checksums *fsutil.Checksums
	// KeepZerosBelow stores the touched zeros below a position, for a chain that is laid over other content there.
	KeepZerosBelow uint64
}

// Write puts content in dir, as one new layer and links to the old ones that are still needed. It never changes Last.
func (w Writer) Write(ctx context.Context, dir string, content Content) (Index, error) {
	spans, err := content.spans()
	if err != nil {
		return Index{}, err
	}
	left, err := w.Last.keep(spans)
	if err != nil {
		return Index{}, err
	}
	layer := Layer{Number: 1}
	if n := len(left.Layers); n > 0 {
		layer.Number = left.Layers[n-1].Number + 1
	}
	file, err := fsutil.CreateChecksummed(filepath.Join(dir, layer.Name()))
	if err != nil {
		return Index{}, err
	}
	defer file.Close()
	scratch := buffers.Get().(*[2][stepBytes]byte)
	defer buffers.Put(scratch)
	p := pass{last: w.Last, pages: content.Pages, plan: planCompaction(left, budgetIn(dir)), file: file, now: scratch[0][:], before: scratch[1][:], copied: map[int]bool{}}
	p.keepZerosBelow = w.KeepZerosBelow
	for _, s := range spans {
		if err := p.addSpan(ctx, s); err != nil {
			return Index{}, err
		}
	}
	if layer.Checksum, err = file.Finish(w.Checksums); err != nil {
		return Index{}, err
	}
	p.next.Layers = append(slices.Clone(left.Layers), layer)
	p.next.dropUnusedLayers()
	return p.next, w.complete(dir, p.next, p.copied)
}

// keep returns the part of the index that lies in spans.
func (x Index) keep(spans []span) (Index, error) {
	left := Index{Layers: x.Layers}
	for _, s := range spans {
		var found uint64
		for e := range x.Within(s.Range) {
			left.add(e)
			found += e.Bytes()
		}
		if !s.touched && found != s.Bytes() {
			return Index{}, fmt.Errorf("%w: its last snapshot lacks pages that it shares", errBadRanges)
		}
	}
	return left, nil
}

func (x *Index) dropUnusedLayers() {
	used := make([]bool, len(x.Layers))
	for _, e := range x.Extents {
		used[e.Layer] = true
	}
	var kept []Layer
	places := make([]int, len(x.Layers))
	for i, l := range x.Layers {
		if used[i] {
			places[i], kept = len(kept), append(kept, l)
		}
	}
	for i := range x.Extents {
		x.Extents[i].Layer = places[x.Extents[i].Layer]
	}
	x.Layers = kept
}

// complete checks the old layers that next depends on, links those that it keeps, and writes its index.
func (w Writer) complete(dir string, next Index, copied map[int]bool) error {
	for i, l := range w.Last.Layers {
		path, kept := filepath.Join(w.Last.dir, l.Name()), slices.Contains(next.Layers, l)
		var err error
		switch {
		case kept:
			if err = check(w.Checksums, path, l.Checksum); err == nil {
				err = fsutil.LinkOrCopy(path, filepath.Join(dir, l.Name()))
			}
		case copied[i]: // its pages have a new checksum now, which would hide any damage that the cache has missed
			err = check(&fsutil.Checksums{}, path, l.Checksum)
		}
		if err != nil {
			return err
		}
	}
	path := filepath.Join(dir, IndexFile)
	if err := errors.Join(os.RemoveAll(path), os.WriteFile(path, next.encode(), 0o600)); err != nil {
		return err
	}
	return next.removeOtherLayers(dir)
}

func check(checksums *fsutil.Checksums, path string, want fsutil.Checksum) error {
	got, err := checksums.Expect(path, want)
	if err == nil && got != want {
		return fmt.Errorf("%s has changed\nRestore that file", path)
	}
	return err
}

// pass goes once through a guest's pages, in order.
type pass struct {
	last  *Chain
	pages io.ReaderAt
	plan  compaction
	// keepZerosBelow is the Writer's.
	keepZerosBelow uint64
	// now and before hold a step of the guest's pages, and of the last chain's.
	now, before []byte

	// next numbers its layers as last does, with the new one after them.
	next    Index
	file    io.Writer
	written uint64
	// copied has the layers from which pages were written again.
	copied map[int]bool
}

func (p *pass) addSpan(ctx context.Context, s span) error {
	add := p.addUnchanged
	if s.touched {
		add = p.addTouched
	}
	for step := (Range{End: s.Start}); step.End < s.End; {
		step = Range{step.End, min(s.End, step.End-step.End%stepBytes+stepBytes)}
		if err := cmp.Or(add(step), context.Cause(ctx)); err != nil {
			return err
		}
	}
	return nil
}

func (p *pass) addUnchanged(step Range) error {
	for e := range p.last.Within(step) {
		if !p.plan.rewrites(e) {
			p.next.add(e)
			continue
		}
		p.copied[e.Layer] = true
		if err := p.last.ReadExtent(p.before, e); err != nil {
			return err
		}
		if err := p.write(e.Start, p.before[:e.Bytes()]); err != nil {
			return err
		}
	}
	return nil
}

func (p *pass) addTouched(step Range) error {
	now := p.now[:step.Bytes()]
	if _, err := p.pages.ReadAt(now, int64(step.Start)); err != nil {
		return fmt.Errorf("reading the guest's pages: %w", err)
	}
	pagesOf := func(r Range) []byte { return now[r.Start-step.Start : r.End-step.Start] }
	// pending is where the pages start that are neither written yet nor found in the last chain.
	pending := step.Start
	for e := range p.last.Within(step) {
		if p.plan.rewrites(e) {
			continue
		}
		if err := p.last.ReadExtent(p.before, e); err != nil {
			return err
		}
		for at := e.Start; at < e.End; at += pageBytes {
			page := Range{at, at + pageBytes}
			if !bytes.Equal(pagesOf(page), p.before[at-e.Start:][:pageBytes]) {
				continue
			}
			if err := p.writeUnlessZero(pending, pagesOf(Range{pending, at})); err != nil {
				return err
			}
			p.next.add(e.within(page))
			pending = page.End
		}
	}
	return p.writeUnlessZero(pending, pagesOf(Range{pending, step.End}))
}

func (p *pass) writeUnlessZero(start uint64, pages []byte) error {
	pending, end := start, start+uint64(len(pages))
	for block := (start + blockBytes - 1) / blockBytes * blockBytes; block+blockBytes <= end; block += blockBytes {
		if block < p.keepZerosBelow || !bytes.Equal(pages[block-start:][:blockBytes], zeros[:]) {
			continue
		}
		if err := p.write(pending, pages[pending-start:block-start]); err != nil {
			return err
		}
		pending = block + blockBytes
	}
	return p.write(pending, pages[pending-start:])
}

// write adds pages to the new layer.
func (p *pass) write(start uint64, pages []byte) error {
	if len(pages) == 0 {
		return nil
	}
	p.next.add(Extent{Range{start, start + uint64(len(pages))}, len(p.last.Layers), p.written})
	p.written += uint64(len(pages))
	_, err := p.file.Write(pages)
	return err
}
