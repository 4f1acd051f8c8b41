//go:build linux

package erofs

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"path"
	"time"

	"golang.org/x/sys/unix"
)

var errDamaged = errors.New("the disk image is damaged")

// WriteTar writes the files of an image that this package made as a tar, with their owners, modes, times and hard links.
// It leaves out devices and sockets, which a build could not make again. The same image gives the same bytes.
func WriteTar(ctx context.Context, to io.Writer, image io.ReaderAt) error {
	var super superblock
	if err := binary.Read(io.NewSectionReader(image, superblockOffset, blockSize), binary.LittleEndian, &super); err != nil || super.Magic != magic {
		return errors.Join(errDamaged, err)
	}
	w := tarWriter{image: image, table: int64(super.MetaBlock) * blockSize, out: tar.NewWriter(to), names: map[uint64]string{}, buffer: make([]byte, 1<<20)}
	if err := w.add(ctx, ".", uint64(super.RootNid)); err != nil {
		return err
	}
	return w.out.Close()
}

type tarWriter struct {
	image io.ReaderAt
	// table is the offset of the inodes.
	table int64
	out   *tar.Writer
	// names has the first name of each inode that has been written.
	names  map[uint64]string
	buffer []byte
}

func (w *tarWriter) add(ctx context.Context, name string, nid uint64) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	f, err := w.readInode(nid)
	if err != nil {
		return err
	}
	data := io.NewSectionReader(w.image, int64(f.Data.Start)*blockSize, int64(f.Data.Size))
	header := &tar.Header{Name: name, Mode: int64(f.Mode &^ unix.S_IFMT), Uid: int(f.UID), Gid: int(f.GID), ModTime: time.Unix(int64(f.Mtime), 0)}
	switch first, seen := w.names[nid]; {
	case seen && f.is(unix.S_IFDIR):
		return errDamaged
	case seen:
		header.Typeflag, header.Linkname = tar.TypeLink, first
		return w.out.WriteHeader(header)
	case f.is(unix.S_IFDIR):
		header.Typeflag = tar.TypeDir
	case f.is(unix.S_IFREG):
		header.Typeflag, header.Size = tar.TypeReg, data.Size()
	case f.is(unix.S_IFIFO):
		header.Typeflag = tar.TypeFifo
	case f.is(unix.S_IFLNK):
		target, err := io.ReadAll(io.LimitReader(data, blockSize))
		if err != nil {
			return err
		}
		header.Typeflag, header.Linkname = tar.TypeSymlink, string(target)
	default:
		return nil
	}
	w.names[nid] = name
	if err := w.out.WriteHeader(header); err != nil {
		return err
	}
	if f.is(unix.S_IFDIR) {
		return w.addEntries(ctx, name, data)
	}
	_, err = io.CopyBuffer(w.out, io.LimitReader(data, header.Size), w.buffer)
	return err
}

// readInode is the reverse of appendInode.
func (w *tarWriter) readInode(nid uint64) (file, error) {
	var inode [inodeSize]byte
	order := binary.LittleEndian
	if _, err := w.image.ReadAt(inode[:], w.table+int64(nid)*nidUnit); err != nil || order.Uint16(inode[0:]) != extendedFlatPlain {
		return file{}, errors.Join(errDamaged, err)
	}
	return file{
		Mode: order.Uint16(inode[4:]), Data: extent{Size: order.Uint64(inode[8:]), Start: order.Uint32(inode[16:])},
		UID: order.Uint32(inode[24:]), GID: order.Uint32(inode[28:]), Mtime: order.Uint64(inode[32:]),
	}, nil
}

func (w *tarWriter) addEntries(ctx context.Context, dir string, data *io.SectionReader) error {
	for offset := int64(0); offset < data.Size(); offset += blockSize {
		block := make([]byte, min(blockSize, data.Size()-offset))
		if _, err := data.ReadAt(block, offset); err != nil {
			return fmt.Errorf("reading the directory %s: %w", dir, err)
		}
		entries, err := decodeDirectoryBlock(block)
		for _, entry := range entries {
			if err == nil && entry.name != "." && entry.name != ".." {
				err = w.add(ctx, path.Join(dir, entry.name), entry.nid)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// decodeDirectoryBlock reverses one block of encodeDirectory.
func decodeDirectoryBlock(block []byte) ([]dirent, error) {
	nameOffset := func(i int) int { return int(binary.LittleEndian.Uint16(block[i*direntSize+8:])) }
	if len(block) < direntSize || nameOffset(0) > len(block) {
		return nil, errDamaged
	}
	entries := make([]dirent, nameOffset(0)/direntSize)
	end := len(block)
	for i := len(entries) - 1; i >= 0; i-- {
		start := nameOffset(i)
		if start >= end {
			return nil, errDamaged
		}
		entries[i] = dirent{name: string(bytes.TrimRight(block[start:end], "\x00")), nid: binary.LittleEndian.Uint64(block[i*direntSize:])}
		end = start
	}
	return entries, nil
}
