package linux

import (
	"bytes"
	"compress/gzip"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
)

// Image returns the kernel uncompressed if it can be booted like that, which is faster, and else as it is.
func (k Kernel) Image() ([]byte, error) {
	image, err := os.ReadFile(k.Path)
	if err != nil || len(image) < headerBytes {
		return image, err
	}
	const sizeBytes = 4 // the build appends the size, which only gzip has as its own
	start := (int(image[setupSectorsAt])+1)*sectorBytes + int(binary.LittleEndian.Uint32(image[payloadOffsetAt:]))
	end := start + int(binary.LittleEndian.Uint32(image[payloadLengthAt:]))
	if end > len(image) || end-sizeBytes < start {
		return nil, fmt.Errorf("%s is cut short", k.Path)
	}
	if !bytes.HasPrefix(image[start:], []byte(gzipMagic)) {
		end -= sizeBytes
	}
	if plain, err := decompress(image[start:end]); err == nil && hasPVHEntry(plain) {
		return plain, nil
	}
	return image, nil
}

// hasPVHEntry looks for the note that says where a monitor may enter an uncompressed kernel.
func hasPVHEntry(image []byte) bool {
	const note = "\x12\x00\x00\x00Xen\x00" // XEN_ELFNOTE_PHYS32_ENTRY, and its owner
	file, err := elf.NewFile(bytes.NewReader(image))
	if err != nil {
		return false
	}
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_NOTE {
			if notes, _ := io.ReadAll(segment.Open()); bytes.Contains(notes, []byte(note)) {
				return true
			}
		}
	}
	return false
}

const gzipMagic, zstdMagic, xzMagic, lz4Magic = "\x1f\x8b", "\x28\xb5\x2f\xfd", "\xfd7zXZ", "\x02\x21\x4c\x18"

// decompress returns data as it is if it is in no known format.
func decompress(data []byte) ([]byte, error) {
	switch begins := func(magic string) bool { return bytes.HasPrefix(data, []byte(magic)) }; {
	case begins(gzipMagic):
		reader, err := gzip.NewReader(bytes.NewReader(data))
		if err != nil {
			return nil, err
		}
		return io.ReadAll(reader)
	case begins(zstdMagic):
		reader, err := zstd.NewReader(nil)
		if err != nil {
			return nil, err
		}
		defer reader.Close()
		return reader.DecodeAll(data, nil)
	case begins(xzMagic):
		xz := exec.Command("xz", "--decompress")
		xz.Stdin = bytes.NewReader(data)
		return xz.Output()
	case begins(lz4Magic):
		return decompressLZ4(data[len(lz4Magic):])
	}
	return data, nil
}

// decompressLZ4 reads the legacy frames that Linux uses, by way of S2, to which their blocks convert.
func decompressLZ4(blocks []byte) (plain []byte, err error) {
	const lengthBytes, maxBlockBytes = 4, 8 << 20
	var converter s2.LZ4Converter
	scratch := make([]byte, 0, 2*maxBlockBytes)
	for len(blocks) > lengthBytes {
		end := lengthBytes + int(binary.LittleEndian.Uint32(blocks))
		if end > len(blocks) {
			return nil, errors.New("an LZ4 block is cut short")
		}
		converted, size, err := converter.ConvertBlock(scratch, blocks[lengthBytes:end])
		if err != nil {
			return nil, err
		}
		block, err := s2.Decode(nil, append(binary.AppendUvarint(nil, uint64(size)), converted...))
		if err != nil {
			return nil, err
		}
		plain, blocks = append(plain, block...), blocks[end:]
	}
	return plain, nil
}
