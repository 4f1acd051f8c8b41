//go:build linux

package vm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/runtime/layers"
	"github.com/sandpit/sandpit/internal/runtime/manifest"
	"github.com/sandpit/sandpit/internal/runtime/vm/qemu"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// A chain's memory may be a quarter as large as its base. Each clone has its own
// copy of that part, so a larger share would save writes at the cost of memory.
const baseToChain = 4

// saveBase puts a base at path, and returns the pages that differ from it. It links last, unless that is nil or too far behind.
//
// Last need not be the file that QEMU maps. Every base that a guest has written agrees with that file on the pages that it never changed.
func (g *Guest) saveBase(ctx context.Context, path string, memory *qemu.Memory, last *os.File) ([]layers.Range, error) {
	if last == nil {
		return nil, g.writeBase(ctx, path, memory)
	}
	differing, err := differingPages(ctx, memory, last)
	if err != nil {
		return nil, err
	}
	var baseBytes int64
	if err := fsutil.Extents(last, func(_, length int64) error { baseBytes += length; return nil }); err != nil {
		return nil, err
	}
	if int64(layers.Total(differing)) > baseBytes/baseToChain {
		return nil, g.writeBase(ctx, path, memory)
	}
	return differing, fsutil.LinkOrCopy(last.Name(), path)
}

func differingPages(ctx context.Context, memory *qemu.Memory, base io.ReaderAt) (differing []layers.Range, err error) {
	before := make([]byte, qemu.MaxRunBytes)
	err = readChanged(ctx, memory, func(now []byte, offset int64) error {
		if _, err := base.ReadAt(before[:len(now)], offset); err != nil {
			return err
		}
		for at := int64(0); at < int64(len(now)); at += qemu.PageBytes {
			if !bytes.Equal(now[at:][:qemu.PageBytes], before[at:][:qemu.PageBytes]) {
				differing = appendRange(differing, offset+at, offset+at+qemu.PageBytes)
			}
		}
		return nil
	})
	return differing, err
}

// writeBase writes all of the guest's memory to a new file.
func (g *Guest) writeBase(ctx context.Context, path string, memory *qemu.Memory) error {
	base, err := fsutil.CreateAnew(path)
	if err != nil {
		return err
	}
	if err = fsutil.CopySparse(base, memory.Mapped); err == nil {
		err = g.checkCopyOfBase(path)
	}
	if err == nil {
		err = readChanged(ctx, memory, func(pages []byte, offset int64) error {
			_, err := base.WriteAt(pages, offset)
			return err
		})
	}
	return errors.Join(err, base.Close())
}

// checkCopyOfBase keeps damage to the mapped file from getting a valid checksum in a new one.
func (g *Guest) checkCopyOfBase(path string) error {
	var want fsutil.Checksum
	if err := manifest.ReadJSON(filepath.Join(g.dir, baseChecksumFile), &want); errors.Is(err, fs.ErrNotExist) {
		return nil // it was booted, or restored by an earlier release
	} else if err != nil {
		return err
	}
	got, err := new(fsutil.Checksums).Of(path)
	if err == nil && got != want {
		return fmt.Errorf("the file %q of the snapshot that it was restored from has changed\nRestore that file", memoryFile)
	}
	return err
}

// readChanged calls each with every run of pages that QEMU has its own copy of.
func readChanged(ctx context.Context, memory *qemu.Memory, each func(pages []byte, offset int64) error) error {
	buffer := make([]byte, qemu.MaxRunBytes)
	return memory.Changed(func(offset, length int64) error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if _, err := memory.ReadAt(buffer[:length], offset); err != nil {
			return fmt.Errorf("reading the guest's memory: %w", err)
		}
		return each(buffer[:length], offset)
	})
}
