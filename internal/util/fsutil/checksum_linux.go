package fsutil

import (
	"fmt"
	"hash/crc32"
	"os"
	"sync"
	"syscall"
)

// maxCached bounds the cache, which is emptied when it is full.
const maxCached = 1 << 15

// minMemoBytes is the size from which a file is slower to read than a [Memo].
const minMemoBytes = 4 << 20

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum detects damage, but not forgery: CRC-32C was chosen for its speed. Its JSON is a stored format.
type Checksum struct {
	Bytes  int64  `json:"bytes"`
	CRC32C uint32 `json:"crc32c"`
}

// Checksums caches the checksum of each file until the file is written. The zero value is ready for concurrent use.
type Checksums struct {
	// Memo shares the checksums of large files with later processes.
	Memo Memo

	mu    sync.Mutex
	known map[fileVersion]Checksum
}

// fileVersion identifies a file's content. It uses mtime, because ctime also changes with each new hard link.
type fileVersion struct {
	device, inode uint64
	size          int64
	written       syscall.Timespec
}

// Of returns the checksum of the file at path.
func (c *Checksums) Of(path string) (Checksum, error) { return c.of(path, nil) }

// Expect is Of, but reads the file again if the cached checksum is not want. A copy that keeps the mtime may have repaired
// the file since.
func (c *Checksums) Expect(path string, want Checksum) (Checksum, error) { return c.of(path, &want) }

func (c *Checksums) of(path string, want *Checksum) (Checksum, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // or a FIFO would block
	if err != nil {
		return Checksum{}, err
	}
	defer file.Close()
	var stat syscall.Stat_t
	if err := syscall.Fstat(int(file.Fd()), &stat); err != nil {
		return Checksum{}, err
	}
	if stat.Mode&syscall.S_IFMT != syscall.S_IFREG {
		return Checksum{}, fmt.Errorf("%s is not a regular file", path)
	}
	key := fileVersion{stat.Dev, stat.Ino, stat.Size, stat.Mtim}
	c.mu.Lock()
	sum, known := c.known[key]
	c.mu.Unlock()
	if !known && key.size >= minMemoBytes {
		known = c.Memo.Get(fmt.Sprint(key), &sum)
	}
	if known && (want == nil || sum == *want) {
		return sum, nil
	}

	if sum, err = checksum(file, stat.Size); err != nil {
		return Checksum{}, err
	}
	c.store(key, sum)
	return sum, nil
}

// Remember caches the checksum of a file that has just been written, so that it need not be read.
func (c *Checksums) Remember(file *os.File, sum Checksum) error {
	var stat syscall.Stat_t
	if err := syscall.Fstat(int(file.Fd()), &stat); err != nil {
		return err
	}
	c.store(fileVersion{stat.Dev, stat.Ino, stat.Size, stat.Mtim}, sum)
	return nil
}

func (c *Checksums) store(key fileVersion, sum Checksum) {
	if key.size >= minMemoBytes {
		c.Memo.Put(fmt.Sprint(key), sum)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known == nil || len(c.known) >= maxCached {
		c.known = map[fileVersion]Checksum{}
	}
	c.known[key] = sum
}

// checksum skips holes, and computes the result as if they were zeros.
func checksum(file *os.File, size int64) (sum Checksum, err error) {
	buffer := make([]byte, 256<<10)
	err = Extents(file, func(offset, length int64) error {
		sum = Checksum{offset, withZeros(sum.CRC32C, offset-sum.Bytes)}
		for sum.Bytes < offset+length {
			n, err := file.ReadAt(buffer[:min(int64(len(buffer)), offset+length-sum.Bytes)], sum.Bytes)
			if err != nil {
				return err
			}
			sum = Checksum{sum.Bytes + int64(n), crc32.Update(sum.CRC32C, castagnoli, buffer[:n])}
		}
		return nil
	})
	return Checksum{size, withZeros(sum.CRC32C, size-sum.Bytes)}, err
}
