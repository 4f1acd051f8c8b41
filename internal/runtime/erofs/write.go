//go:build linux

package erofs

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// Write stores the tree under rootDir in a new image at imagePath, keeping
// owners, modes, times and hard links. It follows no link inside the tree,
// which must not change meanwhile. A failed write leaves no file behind.
func Write(ctx context.Context, imagePath, rootDir string) error {
	_, err := WriteTree(ctx, imagePath, Tree{Root: rootDir}, nil)
	return err
}

// WriteTree is [Write] for a tree that may have layers.
//
// Unless earlier is nil, imagePath must hold a copy of that image which nothing else uses. The data of the layers that the
// two trees share is then neither read nor written. The result has the same bytes either way.
func WriteTree(ctx context.Context, imagePath string, tree Tree, earlier *Index) (*Index, error) {
	flags := os.O_WRONLY
	if earlier == nil {
		earlier, flags = &Index{}, flags|os.O_CREATE|os.O_TRUNC
	}
	image, err := os.OpenFile(imagePath, flags, 0o600)
	if err != nil {
		return nil, err
	}
	index := &Index{}
	for _, layer := range tree.Layers {
		index.Layers = append(index.Layers, layer.ID)
	}
	if index.Files, err = scan(tree, earlier); err == nil {
		index.Checksum, err = newWriter(tree.Root, index.Files).write(ctx, image)
	}
	if err := errors.Join(err, image.Close()); err != nil {
		return nil, errors.Join(fmt.Errorf("writing the disk image: %w", err), os.Remove(imagePath))
	}
	return index, nil
}

// A writer lays an image out as the superblock, the data of files and links from the lowest layer up, the directories, and
// the inodes. So the images of two trees begin alike, for as far as their layers do.
type writer struct {
	root  string
	files []file
	// nodes has an element for each file.
	nodes []node
	// inodes are the positions of the files that are not further links to another.
	inodes []int

	out       *asyncWriter
	nextBlock uint64
}

type node struct {
	parent int
	// first is the position of the file's first link, which alone has a number and a count of links.
	first         int
	number, links uint32
}

func newWriter(root string, files []file) *writer {
	w := &writer{root: root, files: files, nodes: make([]node, len(files)), nextBlock: 1}
	linked := map[fileID]int{}
	for i := range files {
		f, n := &files[i], &w.nodes[i]
		n.first = i
		if first, seen := linked[f.Link]; seen {
			n.first, f.Data = first, extent{}
			w.nodes[first].links++
			continue
		}
		if f.Link != (fileID{}) {
			linked[f.Link] = i
		}
		n.number, n.links = uint32(len(w.inodes)), 1
		w.inodes = append(w.inodes, i)
		if f.is(unix.S_IFDIR) {
			n.links = 2
			for child := range children(files, i) {
				w.nodes[child].parent = i
				if files[child].is(unix.S_IFDIR) {
					n.links++
				}
			}
		}
	}
	return w
}

func (w *writer) write(ctx context.Context, image *os.File) (fsutil.Checksum, error) {
	pending, crc := w.keep(w.withData())
	w.out = newAsyncWriter(io.NewOffsetWriter(image, int64(w.nextBlock*blockSize)), crc)
	table, err := w.writeRest(ctx, pending)
	if err := cmp.Or(err, w.out.close()); err != nil {
		return fsutil.Checksum{}, err
	}

	header := make([]byte, blockSize)
	_, err = binary.Encode(header[superblockOffset:], binary.LittleEndian, superblock{
		Magic:     magic,
		BlockBits: blockBits,
		RootNid:   uint16(w.nid(0)),
		Inodes:    uint64(len(w.inodes)),
		Blocks:    uint32(w.nextBlock),
		MetaBlock: table.Start - 1,
	})
	if err == nil {
		_, err = image.WriteAt(header, 0)
	}
	size := int64(w.nextBlock * blockSize)
	sum := fsutil.Checksum{Bytes: blockSize, CRC32C: crc32.Checksum(header, castagnoli)}
	return sum.Join(fsutil.Checksum{Bytes: size - blockSize, CRC32C: table.CRC}), errors.Join(err, image.Truncate(size))
}

// withData returns the regular files and symbolic links, in the order of their data.
func (w *writer) withData() []int {
	var byLayer [][]int
	for _, i := range w.inodes {
		if f := &w.files[i]; f.is(unix.S_IFREG) || f.is(unix.S_IFLNK) {
			byLayer = append(byLayer, make([][]int, max(0, f.Layer+1-len(byLayer)))...)
			byLayer[f.Layer] = append(byLayer[f.Layer], i)
		}
	}
	return slices.Concat(byLayer...)
}

// keep passes over the leading files whose data the earlier image has in the right place. It returns the rest, and the CRC so far.
func (w *writer) keep(order []int) (pending []int, crc uint32) {
	for n, i := range order {
		data := w.files[i].Data
		if uint64(data.Start) != w.nextBlock {
			return order[n:], crc
		}
		w.nextBlock, crc = w.nextBlock+blocksFor(data.Size), data.CRC
	}
	return nil, crc
}

// writeRest writes the pending files, the directories and the table of inodes.
func (w *writer) writeRest(ctx context.Context, pending []int) (table extent, err error) {
	for _, i := range pending {
		if err := ctx.Err(); err != nil {
			return table, err
		}
		if w.files[i].Data, err = w.writeFile(i); err != nil {
			return table, err
		}
	}
	inodes := make([]byte, 0, len(w.inodes)*inodeSize)
	for _, i := range w.inodes {
		f := &w.files[i]
		if f.is(unix.S_IFDIR) {
			if f.Data, err = w.add(bytes.NewReader(encodeDirectory(w.entries(i)))); err != nil {
				return table, err
			}
		}
		inodes = appendInode(inodes, f, w.nodes[i].number+1, w.nodes[i].links)
	}
	if err := ctx.Err(); err != nil {
		return table, err
	}
	return w.add(bytes.NewReader(inodes))
}

func (w *writer) writeFile(i int) (extent, error) {
	path := w.path(i)
	if w.files[i].is(unix.S_IFLNK) {
		target, err := os.Readlink(path)
		if err != nil {
			return extent{}, err
		}
		return w.add(strings.NewReader(target))
	}
	content, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return extent{}, err
	}
	defer content.Close()
	return w.add(content)
}

func (w *writer) add(from io.Reader) (extent, error) {
	size, err := w.out.add(from)
	added := extent{Start: uint32(w.nextBlock), Size: uint64(size), CRC: w.out.crc}
	w.nextBlock += blocksFor(added.Size)
	if w.nextBlock > math.MaxUint32 {
		return added, errors.New("the image is larger than 16 TiB")
	}
	return added, err
}

func (w *writer) path(i int) string {
	if i == 0 {
		return filepath.Clean(w.root)
	}
	return w.path(w.nodes[i].parent) + "/" + w.files[i].Name
}

// nid counts from the block before the table, since programs take an inode numbered 0 for a deleted one.
func (w *writer) nid(i int) uint64 {
	return (blockSize + uint64(w.nodes[w.nodes[i].first].number)*inodeSize) / nidUnit
}

func (w *writer) entries(dir int) []dirent {
	entry := func(name string, i int) dirent { return dirent{name, w.nid(i), fileType(w.files[i].Mode)} }
	entries := []dirent{entry(".", dir), entry("..", w.nodes[dir].parent)}
	for i := range children(w.files, dir) {
		entries = append(entries, entry(w.files[i].Name, i))
	}
	slices.SortFunc(entries, func(a, b dirent) int { return strings.Compare(a.name, b.name) })
	return entries
}
