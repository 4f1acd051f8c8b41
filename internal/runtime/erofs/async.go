//go:build linux

package erofs

import (
	"errors"
	"hash/crc32"
	"io"
)

// bufferBytes is a whole number of blocks.
const bufferBytes, bufferCount = 1 << 20, 4

// asyncWriter gathers data into large writes, which it makes while the next files are read.
type asyncWriter struct {
	filling     []byte
	full, empty chan []byte
	// failure is the error of the first write that failed. It may be read once empty is closed.
	failure error
	// crc covers all that has been added.
	crc uint32
}

// newAsyncWriter continues from the CRC of the data that comes before.
func newAsyncWriter(to io.Writer, crc uint32) *asyncWriter {
	s := &asyncWriter{crc: crc, full: make(chan []byte, bufferCount), empty: make(chan []byte, bufferCount), filling: make([]byte, 0, bufferBytes)}
	for range bufferCount - 1 {
		s.empty <- make([]byte, 0, bufferBytes)
	}
	go func() {
		defer close(s.empty)
		for buffer := range s.full {
			_, s.failure = to.Write(buffer)
			if s.failure != nil {
				return
			}
			s.empty <- buffer[:0]
		}
	}()
	return s
}

// add appends all of from, and zeros up to the end of its last block. After an error, only close may be called.
func (s *asyncWriter) add(from io.Reader) (size int64, err error) {
	for err == nil {
		if len(s.filling) == bufferBytes {
			s.full <- s.filling
			s.filling = <-s.empty
			if s.filling == nil {
				return size, s.failure
			}
		}
		var n int
		n, err = from.Read(s.filling[len(s.filling):bufferBytes])
		s.crc = crc32.Update(s.crc, castagnoli, s.filling[len(s.filling):len(s.filling)+n])
		s.filling, size = s.filling[:len(s.filling)+n], size+int64(n)
	}
	if !errors.Is(err, io.EOF) {
		return size, err
	}
	end := len(s.filling)
	s.filling = s.filling[:blocksFor(uint64(end))*blockSize]
	clear(s.filling[end:])
	s.crc = crc32.Update(s.crc, castagnoli, s.filling[end:])
	return size, nil
}

// close returns when all is written.
func (s *asyncWriter) close() error {
	s.full <- s.filling
	close(s.full)
	for range s.empty { // until the writer has ended
	}
	return s.failure
}
