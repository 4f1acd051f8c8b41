//go:build linux

// Package erofs writes a directory tree as an EROFS image, the read-only disk
// that a guest boots from.
//
// It writes only the subset that gVisor reads: no compression, no extended
// attributes and no inline data. General-purpose writers use all three, or
// lose hard links. The format is at https://erofs.docs.kernel.org/en/latest/core_ondisk.html.
package erofs

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

const (
	magic            = 0xE0F5E1E2
	superblockOffset = 1024
	blockBits        = 12
	blockSize        = 1 << blockBits
	inodeSize        = 64
	direntSize       = 12
	// An inode's number is its offset from the superblock's MetaBlock, in units of nidUnit.
	nidUnit = 32
	// extendedFlatPlain marks a 64-byte inode whose data is one run of whole blocks.
	extendedFlatPlain = 1
)

type superblock struct {
	Magic     uint32
	_         [8]byte // checksum and compatible features
	BlockBits uint8
	_         uint8
	RootNid   uint16
	Inodes    uint64
	_         [12]byte // build time
	Blocks    uint32
	MetaBlock uint32
	_         [84]byte
}

// appendInode does by hand what [binary.Append] would, which is too slow for an image's many inodes.
func appendInode(table []byte, f *file, ino, links uint32) []byte {
	start := f.Rdev // a device has its number in place of its first block
	if f.Data.Size > 0 {
		start = f.Data.Start
	}
	var inode [inodeSize]byte
	order := binary.LittleEndian
	order.PutUint16(inode[0:], extendedFlatPlain)
	order.PutUint16(inode[4:], f.Mode)
	order.PutUint64(inode[8:], f.Data.Size)
	order.PutUint32(inode[16:], start)
	order.PutUint32(inode[20:], ino)
	order.PutUint32(inode[24:], f.UID)
	order.PutUint32(inode[28:], f.GID)
	order.PutUint64(inode[32:], f.Mtime)
	order.PutUint32(inode[40:], f.MtimeNsec)
	order.PutUint32(inode[44:], links)
	return append(table, inode[:]...)
}

type dirent struct {
	name     string
	nid      uint64
	fileType uint8
}

func fileType(mode uint16) uint8 {
	switch mode & unix.S_IFMT {
	case unix.S_IFREG:
		return 1
	case unix.S_IFDIR:
		return 2
	case unix.S_IFCHR:
		return 3
	case unix.S_IFBLK:
		return 4
	case unix.S_IFIFO:
		return 5
	case unix.S_IFSOCK:
		return 6
	default:
		return 7 // symbolic link
	}
}

// encodeDirectory packs entries, sorted by name, into blocks that each hold
// fixed-size records followed by their names. The last block is not padded.
func encodeDirectory(entries []dirent) []byte {
	var data []byte
	for len(entries) > 0 {
		data = append(data, make([]byte, blocksFor(uint64(len(data)))*blockSize-uint64(len(data)))...)

		count := 0
		for used := 0; count < len(entries); count++ {
			used += direntSize + len(entries[count].name)
			if used > blockSize {
				break
			}
		}
		nameOffset := count * direntSize
		for _, entry := range entries[:count] {
			data = binary.LittleEndian.AppendUint64(data, entry.nid)
			data = binary.LittleEndian.AppendUint16(data, uint16(nameOffset))
			data = append(data, entry.fileType, 0)
			nameOffset += len(entry.name)
		}
		for _, entry := range entries[:count] {
			data = append(data, entry.name...)
		}
		entries = entries[count:]
	}
	return data
}

func blocksFor(size uint64) uint64 {
	return (size + blockSize - 1) / blockSize
}
