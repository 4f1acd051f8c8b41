//go:build linux

package vm

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/runtime/host/process"
	"github.com/sandpit/sandpit/internal/runtime/layers"
	"github.com/sandpit/sandpit/internal/runtime/manifest"
	"github.com/sandpit/sandpit/internal/runtime/vm/qemu"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// A snapshot is these two files, a manifest and a chain of layers. The chain has the pages of memory
// that differ from the base, and the writable disk. This is a stored format.
const (
	// memoryFile is the base, which QEMU maps. Snapshots share it as a hard link, and it is never changed.
	memoryFile  = "memory"
	devicesFile = "devices"
)

// snapshotConfig is in a snapshot's manifest. Its JSON is a stored format.
type snapshotConfig struct {
	guestConfig
	// LayerBytes is the size of the writable disk. It is zero in an unlayered snapshot.
	LayerBytes int64 `json:"layerBytes,omitempty"`
}

// isLayered is false for a snapshot from before there were chains. That has all of its memory in
// memoryFile, and its disk in layerFile. A MicroVM may stay suspended through any number of releases.
func (c snapshotConfig) isLayered() bool { return c.LayerBytes != 0 }

// save writes a paused guest into dir. It only reads the last snapshot, so a failure or a crash leaves that whole.
func (g *Guest) save(ctx context.Context, dir string) error {
	var files process.Files
	defer files.Close()
	devices, disk := files.Add(fsutil.CreateAnew(filepath.Join(dir, devicesFile))), files.Add(os.Open(filepath.Join(g.dir, layerFile)))
	if files.Err != nil {
		return files.Err
	}
	if err := errors.Join(g.machine.SaveDevices(devices), os.RemoveAll(filepath.Join(dir, layerFile))); err != nil {
		return err
	}
	memory, err := g.machine.OpenMemory(g.config.MemoryMiB)
	if err != nil {
		return err
	}
	defer memory.Close()
	last := g.openLast()
	defer last.close()

	differing, err := g.saveBase(ctx, filepath.Join(dir, memoryFile), memory, last.base)
	if err != nil {
		return err
	}
	written, layerBytes, err := diskRanges(disk)
	if err != nil {
		return err
	}
	writer := layers.Writer{Last: last.chain, Checksums: &g.runtime.checksums, KeepZerosBelow: layers.DiskStart}
	index, err := writer.Write(ctx, dir, layers.Content{Touched: append(differing, written...), Pages: guestPages{memory, disk}})
	if err != nil {
		return err
	}
	names := append(index.Names(), devicesFile, memoryFile)
	if err := manifest.Write(&g.runtime.checksums, dir, names, snapshotConfig{g.config, layerBytes}); err != nil {
		return err
	}
	g.keepAsLast(dir)
	return nil
}

// guestPages reads at the positions that a chain uses.
type guestPages struct{ memory, disk io.ReaderAt }

func (p guestPages) ReadAt(pages []byte, position int64) (int, error) {
	if position < layers.DiskStart {
		return p.memory.ReadAt(pages, position)
	}
	return p.disk.ReadAt(pages, position-layers.DiskStart)
}

// appendRange adds a range that starts no earlier than the last, and joins the two if they touch.
func appendRange(ranges []layers.Range, start, end int64) []layers.Range {
	if n := len(ranges); n > 0 && ranges[n-1].End >= uint64(start) {
		ranges[n-1].End = uint64(end)
		return ranges
	}
	return append(ranges, layers.Range{Start: uint64(start), End: uint64(end)})
}

// diskRanges lists all of a disk but its holes, since QEMU does not say what it has written.
func diskRanges(disk *os.File) (ranges []layers.Range, size int64, err error) {
	info, err := disk.Stat()
	if err != nil {
		return nil, 0, err
	}
	const within = qemu.PageBytes - 1 // a file system's blocks may be smaller than a page
	err = fsutil.Extents(disk, func(offset, length int64) error {
		ranges = appendRange(ranges, layers.DiskStart+offset&^within, layers.DiskStart+(offset+length+within)&^within)
		return nil
	})
	return ranges, info.Size(), err
}
