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
	"io/fs"
)

const (
	magic            = 0xE0F5E1E2
	superblockOffset = 1024
	blockBits        = 12
	blockSize        = 1 << blockBits
	inodeSize        = 64
	direntSize       = 12
	// An inode's number is its offset in the image, in units of nidUnit.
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
	_         [88]byte
}

type inode struct {
	Format uint16
	_      uint16 // extended attributes
	Mode   uint16
	_      uint16
	Size   uint64
	// Start is the first block of the data or, for a device, its number.
	Start     uint32
	Ino       uint32
	UID, GID  uint32
	Mtime     uint64
	MtimeNsec uint32
	Links     uint32
	_         [16]byte
}

type dirent struct {
	name     string
	nid      uint64
	fileType uint8
}

func fileType(mode fs.FileMode) uint8 {
	switch {
	case mode.IsRegular():
		return 1
	case mode.IsDir():
		return 2
	case mode&fs.ModeCharDevice != 0:
		return 3
	case mode&fs.ModeDevice != 0:
		return 4
	case mode&fs.ModeNamedPipe != 0:
		return 5
	case mode&fs.ModeSocket != 0:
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
