package fsutil

import (
	"bufio"
	"errors"
	"hash/crc32"
	"io/fs"
	"os"
	"syscall"
)

// CreateAnew creates a private file, after removing any that has the name. That one
// may have other links, or be mapped by a guest, so it must never be written again.
func CreateAnew(path string) (*os.File, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
}

// LinkOrCopy gives a file that never changes a second name, in place of any file that has it.
// It copies only to another file system, or if the file can have no more links.
func LinkOrCopy(from, to string) error {
	err := os.Link(from, to)
	if errors.Is(err, fs.ErrExist) {
		if err = os.Remove(to); err == nil {
			err = os.Link(from, to)
		}
	}
	if !errors.Is(err, syscall.EXDEV) && !errors.Is(err, syscall.EMLINK) {
		return err
	}
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := CreateAnew(to)
	if err != nil {
		return err
	}
	return errors.Join(CopySparse(target, source), target.Close())
}

// ChecksummedFile is a new file whose checksum is computed as it is written.
type ChecksummedFile struct {
	file   *os.File
	buffer *bufio.Writer
	sum    Checksum
}

// CreateChecksummed creates its file as [CreateAnew] does.
func CreateChecksummed(path string) (*ChecksummedFile, error) {
	file, err := CreateAnew(path)
	if err != nil {
		return nil, err
	}
	return &ChecksummedFile{file: file, buffer: bufio.NewWriterSize(file, 128<<10)}, nil
}

func (f *ChecksummedFile) Write(data []byte) (int, error) {
	f.sum = Checksum{f.sum.Bytes + int64(len(data)), crc32.Update(f.sum.CRC32C, castagnoli, data)}
	return f.buffer.Write(data)
}

// Finish follows the last Write, and puts the checksum in cache. The file must still be closed.
func (f *ChecksummedFile) Finish(cache *Checksums) (Checksum, error) {
	err := f.buffer.Flush()
	if err == nil {
		err = cache.Remember(f.file, f.sum)
	}
	return f.sum, err
}

func (f *ChecksummedFile) Close() error { return f.file.Close() }
