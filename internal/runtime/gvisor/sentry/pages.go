//go:build linux && patchedgvisor

package sentry

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"sync/atomic"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"

	"github.com/sandpit/sandpit/internal/runtime/gvisor/sentry/abi"
	"github.com/sandpit/sandpit/internal/runtime/layers"
)

// pageStore gives the guest's memory and disk their pages from a chain of layers, and has the host write the next chain.
// The sentry never holds a file of a snapshot open for writing, so it cannot change one even if it is taken over.
type pageStore struct {
	settings abi.Settings
	hot      hotBlocks
	chain    *mappedChain
	// host is the stream for the next save.
	host atomic.Pointer[stream]
}

func newPageStore(settings abi.Settings) (*pageStore, error) {
	fds := make([]int, settings.ChainFiles)
	for i := range fds {
		fds[i] = abi.FirstDiskFD + settings.Disks + i
	}
	chain, err := mapChain(fds)
	return &pageStore{settings: settings, chain: chain}, err
}

// startOf is the position in a chain of a file's first byte.
func startOf(file *pgalloc.MemoryFile) uint64 {
	if file.IsDiskBacked() {
		return layers.DiskStart
	}
	return 0
}

func (p *pageStore) Load(file *pgalloc.MemoryFile) error {
	file.Share(p.chain.extentsOf(file))
	switch {
	case p.settings.CopyPages:
		if file.IsDiskBacked() { // it is loaded last
			defer p.chain.close()
		}
		return file.UnshareExactly(memmap.FileRange{End: file.TotalSize()})
	case file.IsDiskBacked():
		return nil
	default:
		return p.hot.copyAhead(file, p.settings.Hot)
	}
}

func (p *pageStore) expectSave(host stream) {
	if unused := p.host.Swap(&host); unused != nil {
		unused.Close()
	}
	_, _ = host.Write([]byte{abi.OK}) // Save finds out if the host has gone
}

func (p *pageStore) Save(files []*pgalloc.MemoryFile) error {
	host := p.host.Swap(nil)
	if host == nil || len(files) != 2 || !files[1].IsDiskBacked() {
		return errors.New("a checkpoint needs the host's stream, and a guest with one memory and one disk")
	}
	defer host.Close()
	if err := host.sendFiles(files[0].FD(), files[1].FD()); err != nil {
		return err
	}
	if _, err := host.Write(listPages(files).Encode()); err != nil {
		return err
	}
	raw, err := host.SyscallConn()
	if err != nil {
		return err
	}
	n, fds, err := receiveWithFiles(raw, make([]byte, 1), 1+layers.MaxLayers)
	if n == 0 {
		return fmt.Errorf("waiting for the host to store the pages: %w", cmp.Or(err, io.EOF))
	}
	if len(fds) > 0 {
		p.share(files, fds)
	}
	return nil
}

func listPages(files []*pgalloc.MemoryFile) (lists abi.PageLists) {
	for _, file := range files {
		add := func(list *[]layers.Range, ranges iter.Seq[memmap.FileRange]) {
			for r := range ranges {
				*list = append(*list, layers.Range{Start: startOf(file) + r.Start, End: startOf(file) + r.End})
			}
		}
		for _, allocated := range file.AllocatedRanges() {
			add(&lists.Shared, file.SharedRanges(allocated))
			add(&lists.Own, file.OwnData(allocated))
		}
	}
	return lists
}

// share has the files read their pages in the chain that was just written from them.
func (p *pageStore) share(files []*pgalloc.MemoryFile, fds []int) {
	chain, err := mapChain(fds)
	if err != nil {
		return // it keeps what it has, which is the same
	}
	pgalloc.ForgetMappings()
	for _, file := range files {
		file.Share(chain.extentsOf(file))
	}
	p.chain.close()
	p.chain = chain
}

// mappedChain is an index, with its layers open and mapped.
type mappedChain struct {
	index layers.Index
	fds   []int
	data  [][]byte
}

// mapChain takes over the descriptors of an index and its layers, if there are any.
func mapChain(fds []int) (_ *mappedChain, err error) {
	c := &mappedChain{fds: fds}
	defer func() {
		if err != nil {
			c.close()
			err = fmt.Errorf("opening the snapshot's layers: %w", err)
		}
	}()
	if len(fds) == 0 {
		return c, nil
	}
	for _, fd := range fds {
		var stat unix.Stat_t
		if err := unix.Fstat(fd, &stat); err != nil {
			return nil, err
		}
		data, err := unix.Mmap(fd, 0, int(stat.Size), unix.PROT_READ, unix.MAP_SHARED)
		if err != nil {
			return nil, err
		}
		c.data = append(c.data, data)
	}
	if c.index, err = layers.Decode(c.data[0]); err != nil {
		return nil, err
	}
	for i, layer := range c.index.Layers {
		if 1+i >= len(fds) || int64(len(c.data[1+i])) != layer.Checksum.Bytes {
			return nil, fmt.Errorf("%s is missing or incomplete", layer.Name())
		}
	}
	return c, nil
}

func (c *mappedChain) extentsOf(file *pgalloc.MemoryFile) (extents []pgalloc.SharedExtent) {
	start := startOf(file)
	for e := range c.index.Within(layers.Range{Start: start, End: start + file.TotalSize()}) {
		extents = append(extents, pgalloc.SharedExtent{
			FileRange: memmap.FileRange{Start: e.Start - start, End: e.End - start},
			FD:        c.fds[1+e.Layer], Offset: e.Offset, Data: c.data[1+e.Layer][e.Offset:][:e.Bytes()],
		})
	}
	return extents
}

func (c *mappedChain) close() {
	for _, data := range c.data {
		_ = unix.Munmap(data) // it is a whole mapping
	}
	for _, fd := range c.fds {
		unix.Close(fd)
	}
	*c = mappedChain{}
}
