package fsutil

import (
	"fmt"
	"hash/crc32"
	"os"
	"sync"
	"syscall"
)

// maxRemembered bounds the cache, which simply starts again when it is full.
const maxRemembered = 1 << 15

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum finds damage, not forgery: it is chosen to keep up with the disk. Its JSON is a stored format.
type Checksum struct {
	Bytes  int64  `json:"bytes"`
	CRC32C uint32 `json:"crc32c"`
}

// Checksums reads a file only once for as long as nothing writes to it. The zero value is ready for concurrent use.
type Checksums struct {
	mu    sync.Mutex
	known map[stamp]Checksum
}

// stamp has the time of the last write. The inode's own time would also change with each link to it.
type stamp struct {
	device, inode uint64
	size          int64
	written       syscall.Timespec
}

// Of returns the checksum of the file at path.
func (c *Checksums) Of(path string) (Checksum, error) { return c.of(path, nil) }

// Expect is Of, but reads the file again rather than report from memory that it differs from want.
// It may have been put right since by a copy that keeps its time.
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
	key := stamp{stat.Dev, stat.Ino, stat.Size, stat.Mtim}
	c.mu.Lock()
	sum, known := c.known[key]
	c.mu.Unlock()
	if known && (want == nil || sum == *want) {
		return sum, nil
	}

	if sum, err = checksum(file, stat.Size); err != nil {
		return Checksum{}, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known == nil || len(c.known) >= maxRemembered {
		c.known = map[stamp]Checksum{}
	}
	c.known[key] = sum
	return sum, nil
}

// checksum does not read holes, but gives what it would if they were filled with zeros.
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
