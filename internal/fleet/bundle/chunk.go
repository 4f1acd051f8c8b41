package bundle

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"os"
	goruntime "runtime"
	"slices"

	"golang.org/x/sync/errgroup"
)

// A chunk is a stored format. For each group of 64 blocks it has a little-endian mask of those that are not all zeros, and then
// those blocks. The file's last block is padded with zeros. So equal files have equal chunks, on any file system.
const (
	// ChunkSpan is how much of a file one chunk covers.
	ChunkSpan = 32 << 20

	blockBytes    = 4096
	groupBytes    = 64 * blockBytes
	maskBytes     = 8
	maxChunkBytes = ChunkSpan + ChunkSpan/groupBytes*maskBytes
)

var zeroBlock [blockBytes]byte

// errMismatch is for bytes that are not the chunk that was named.
var errMismatch = errors.New("the chunk does not match its SHA-256")

// fileError is a failure of this machine's disk, which is not the bucket's fault.
type fileError struct{ error }

func (e fileError) Unwrap() error { return e.error }

// packer reads a part of a file as a chunk.
type packer struct {
	file        io.ReaderAt
	offset, end int64
	buffer      []byte
	unread      []byte
	hasData     bool
}

func newPacker(file io.ReaderAt, size, offset int64) *packer {
	blocks := (min(size-offset, groupBytes) + blockBytes - 1) / blockBytes
	return &packer{file: file, offset: offset, end: min(size, offset+ChunkSpan), buffer: make([]byte, maskBytes+blocks*blockBytes)}
}

func (p *packer) Read(to []byte) (int, error) {
	if len(p.unread) == 0 {
		if p.offset == p.end {
			return 0, io.EOF
		}
		if err := p.packGroup(); err != nil {
			return 0, err
		}
	}
	n := copy(to, p.unread)
	p.unread = p.unread[n:]
	return n, nil
}

func (p *packer) packGroup() error {
	group, length := p.buffer[maskBytes:], int(min(p.end-p.offset, groupBytes))
	if _, err := p.file.ReadAt(group[:length], p.offset); errors.Is(err, io.EOF) {
		return fileError{errors.New("a file has shrunk since it was hashed")}
	} else if err != nil {
		return fileError{err}
	}
	clear(group[length:])
	var mask uint64
	var kept int
	for start := 0; start < length; start += blockBytes {
		if block := group[start : start+blockBytes]; !bytes.Equal(block, zeroBlock[:]) {
			mask |= 1 << (start / blockBytes)
			kept += copy(group[kept:], block)
		}
	}
	binary.LittleEndian.PutUint64(p.buffer, mask)
	p.unread, p.offset, p.hasData = p.buffer[:maskBytes+kept], p.offset+int64(length), p.hasData || mask != 0
	return nil
}

// unpack writes a chunk into a file of that size, leaving holes for its zeros. It writes before it can verify, though never
// outside the chunk's span. After a failure, that span must be wiped.
func unpack(to io.WriterAt, size int64, chunk Chunk, from io.Reader) error {
	hash := sha256.New()
	limited := &io.LimitedReader{R: io.TeeReader(from, hash), N: chunk.Bytes}
	read := func(into []byte) error {
		if int64(len(into)) > limited.N {
			return errMismatch
		}
		_, err := io.ReadFull(limited, into)
		return err
	}
	buffer := make([]byte, min(max(chunk.Bytes, maskBytes), groupBytes))
	for group, end := chunk.Offset, min(size, chunk.Offset+ChunkSpan); group < end; group += groupBytes {
		if err := read(buffer[:maskBytes]); err != nil {
			return err
		}
		for mask := binary.LittleEndian.Uint64(buffer); mask != 0; {
			first := bits.TrailingZeros64(mask)
			count := bits.TrailingZeros64(^(mask >> first))
			mask &^= 1<<(first+count) - 1
			start, length := group+int64(first)*blockBytes, int64(count)*blockBytes
			if start+length-blockBytes >= end || length > limited.N {
				return errMismatch
			}
			if err := read(buffer[:length]); err != nil {
				return err
			}
			if _, err := to.WriteAt(buffer[:min(length, end-start)], start); err != nil {
				return fileError{err}
			}
		}
	}
	if limited.N != 0 || fmt.Sprintf("%x", hash.Sum(nil)) != chunk.SHA256 {
		return errMismatch
	}
	return nil
}

// Describe reads a file, and returns it without a name.
func Describe(ctx context.Context, path string) (File, error) {
	file, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return File{}, err
	}
	var chunks []Chunk
	var next int64
	err = extents(file, info.Size(), func(offset, length int64) error {
		for next = max(next, offset-offset%ChunkSpan); next < offset+length; next += ChunkSpan {
			chunks = append(chunks, Chunk{Offset: next})
		}
		return nil
	})
	if err != nil {
		return File{}, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(goruntime.GOMAXPROCS(0), parallelChunks))
	for i := range chunks {
		group.Go(func() error {
			if err := context.Cause(ctx); err != nil {
				return err
			}
			hash, packed := sha256.New(), newPacker(file, info.Size(), chunks[i].Offset)
			n, err := io.Copy(hash, packed)
			if packed.hasData {
				chunks[i].Bytes, chunks[i].SHA256 = n, fmt.Sprintf("%x", hash.Sum(nil))
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return File{}, err
	}
	return File{Size: info.Size(), Chunks: slices.DeleteFunc(chunks, func(c Chunk) bool { return c.Bytes == 0 })}, nil
}
