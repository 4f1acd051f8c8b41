package fsutil

import (
	"errors"
	"hash/crc32"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Extents calls each for every range of a file that holds data, in order. It moves the file's offset.
func Extents(file *os.File, each func(offset, length int64) error) error {
	for end := int64(0); ; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		}
		if err == nil {
			end, err = file.Seek(start, unix.SEEK_HOLE)
		}
		if err == nil {
			err = each(start, end-start)
		}
		if err != nil {
			return err
		}
	}
}

// CopySparse fills an empty file, keeping holes. The two share blocks if the file system can do that.
func CopySparse(to, from *os.File) error {
	info, err := from.Stat()
	if err != nil {
		return err
	}
	if err := to.Truncate(info.Size()); err != nil {
		return err
	}
	return Extents(from, func(offset, length int64) error {
		_, fromErr := from.Seek(offset, io.SeekStart)
		_, toErr := to.Seek(offset, io.SeekStart)
		if err := errors.Join(fromErr, toErr); err != nil {
			return err
		}
		_, err := io.CopyN(to, from, length)
		return err
	})
}

// withZeros returns what a CRC-32C becomes after n more zero bytes, each of which multiplies its register by x⁸.
func withZeros(crc uint32, n int64) uint32 {
	const x8 = 1 << (31 - 8) // the bits are reversed
	register := ^crc
	for power := uint32(x8); n > 0; n, power = n>>1, multiply(power, power) {
		if n&1 != 0 {
			register = multiply(register, power)
		}
	}
	return ^register
}

// multiply multiplies two polynomials, modulo the CRC's.
func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a, b = a<<1, b>>1^crc32.Castagnoli*(b&1) {
		product ^= b * (a >> 31)
	}
	return product
}
