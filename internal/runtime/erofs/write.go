//go:build linux

package erofs

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Write stores the tree under rootDir in a new image at imagePath, keeping
// owners, modes, times and hard links. It follows no link inside the tree,
// which must not change meanwhile. A failed write leaves no file behind.
func Write(ctx context.Context, imagePath, rootDir string) error {
	info, err := os.Stat(rootDir)
	if err != nil {
		return err
	}
	t := tree{linked: map[fileID]*node{}}
	root := t.add(rootDir, info)
	if err := t.scan(root, root); err != nil {
		return err
	}

	image, err := os.OpenFile(imagePath, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(t.write(ctx, image), image.Close()); err != nil {
		return errors.Join(fmt.Errorf("writing the disk image: %w", err), os.Remove(imagePath))
	}
	return nil
}

type fileID struct{ device, inode uint64 }

type node struct {
	path    string
	mode    fs.FileMode
	nid     uint64
	inode   inode
	entries []dirent
}

// tree lists every inode of an image. They are stored in that order from the
// second block on, and their data follows.
type tree struct {
	nodes  []*node
	linked map[fileID]*node
}

// add returns the node for a file, which is shared by all of its hard links.
func (t *tree) add(path string, info fs.FileInfo) *node {
	stat := info.Sys().(*syscall.Stat_t)
	id := fileID{stat.Dev, stat.Ino}
	if n, ok := t.linked[id]; ok {
		n.inode.Links++
		return n
	}
	n := &node{
		path: path,
		mode: info.Mode(),
		nid:  uint64(blockSize+len(t.nodes)*inodeSize) / nidUnit,
		inode: inode{
			Format:    extendedFlatPlain,
			Mode:      uint16(stat.Mode),
			Start:     uint32(stat.Rdev),
			Ino:       uint32(len(t.nodes) + 1),
			UID:       stat.Uid,
			GID:       stat.Gid,
			Mtime:     uint64(stat.Mtim.Sec),
			MtimeNsec: uint32(stat.Mtim.Nsec),
			Links:     1,
		},
	}
	if !info.IsDir() && stat.Nlink > 1 {
		t.linked[id] = n
	}
	t.nodes = append(t.nodes, n)
	return n
}

func (t *tree) scan(dir, parent *node) error {
	listing, err := os.ReadDir(dir.path)
	if err != nil {
		return err
	}
	dir.inode.Links = 2
	dir.entries = []dirent{{".", dir.nid, fileType(dir.mode)}, {"..", parent.nid, fileType(parent.mode)}}
	for _, entry := range listing {
		info, err := entry.Info()
		if err != nil {
			return err
		}
		child := t.add(filepath.Join(dir.path, entry.Name()), info)
		dir.entries = append(dir.entries, dirent{entry.Name(), child.nid, fileType(child.mode)})
		if info.IsDir() {
			dir.inode.Links++
			if err := t.scan(child, dir); err != nil {
				return err
			}
		}
	}
	slices.SortFunc(dir.entries, func(a, b dirent) int { return strings.Compare(a.name, b.name) })
	return nil
}

func (t *tree) write(ctx context.Context, image *os.File) error {
	nextBlock := 1 + blocksFor(uint64(len(t.nodes))*inodeSize)
	data := newAsyncWriter(io.NewOffsetWriter(image, int64(nextBlock*blockSize)))
	nextBlock, err := t.writeData(ctx, data, nextBlock)
	if err := cmp.Or(err, data.close()); err != nil {
		return err
	}

	table := bufio.NewWriter(io.NewOffsetWriter(image, blockSize))
	for _, n := range t.nodes {
		if err := binary.Write(table, binary.LittleEndian, &n.inode); err != nil {
			return err
		}
	}
	header := superblock{
		Magic:     magic,
		BlockBits: blockBits,
		RootNid:   uint16(t.nodes[0].nid),
		Inodes:    uint64(len(t.nodes)),
		Blocks:    uint32(nextBlock),
	}
	return errors.Join(
		table.Flush(),
		binary.Write(io.NewOffsetWriter(image, superblockOffset), binary.LittleEndian, &header),
		image.Truncate(int64(nextBlock*blockSize)),
	)
}

// writeData places each node's data from nextBlock on, and returns the block after the last.
func (t *tree) writeData(ctx context.Context, data *asyncWriter, nextBlock uint64) (uint64, error) {
	for _, n := range t.nodes {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		size, err := n.writeData(data)
		if err != nil {
			return 0, err
		}
		if size > 0 {
			n.inode.Size, n.inode.Start = uint64(size), uint32(nextBlock)
			nextBlock += blocksFor(n.inode.Size)
		}
		if nextBlock > math.MaxUint32 {
			return 0, errors.New("the image is larger than 16 TiB")
		}
	}
	return nextBlock, nil
}

func (n *node) writeData(data *asyncWriter) (int64, error) {
	switch {
	case n.mode.IsRegular():
		file, err := os.OpenFile(n.path, os.O_RDONLY|syscall.O_NOFOLLOW, 0)
		if err != nil {
			return 0, err
		}
		defer file.Close()
		return data.add(file)
	case n.mode.IsDir():
		return data.add(bytes.NewReader(encodeDirectory(n.entries)))
	case n.mode&fs.ModeSymlink != 0:
		target, err := os.Readlink(n.path)
		if err != nil {
			return 0, err
		}
		return data.add(strings.NewReader(target))
	default:
		return 0, nil
	}
}
