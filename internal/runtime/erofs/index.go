//go:build linux

package erofs

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"

	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// indexMagic must change with the fields of an index and with the layout of an image. An older index is then not used.
const indexMagic = "sandpit erofs index 1\n"

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// An Index describes an image, so that the next one can be made from a copy of it. No guest needs it.
type Index struct {
	// Checksum is that of the whole image.
	Checksum fsutil.Checksum
	// Layers holds their ids.
	Layers []string
	Files  []file
}

// Save writes the index to a file.
func (x *Index) Save(path string) error {
	data := bytes.NewBufferString(indexMagic)
	if err := gob.NewEncoder(data).Encode(x); err != nil {
		return err
	}
	return os.WriteFile(path, binary.BigEndian.AppendUint32(data.Bytes(), crc32.Checksum(data.Bytes(), castagnoli)), 0o600)
}

// LoadIndex reads what Save wrote. It fails for a file that is damaged, or is in another release's format.
func LoadIndex(path string) (*Index, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	end := len(data) - crc32.Size
	if !bytes.HasPrefix(data, []byte(indexMagic)) || crc32.Checksum(data[:end], castagnoli) != binary.BigEndian.Uint32(data[end:]) {
		return nil, fmt.Errorf("%s is damaged, or is in another format", path)
	}
	index := &Index{}
	return index, gob.NewDecoder(bytes.NewReader(data[len(indexMagic):])).Decode(index)
}

// Copy makes a new file from the index's image, for [WriteTree] to change. It fails if the image is not as it was written,
// since damage would otherwise pass from each image to the next. A failed copy leaves no file behind.
func (x *Index) Copy(ctx context.Context, toPath, imagePath string) error {
	image, err := os.Open(imagePath)
	if err != nil {
		return err
	}
	defer image.Close()
	to, err := os.OpenFile(toPath, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(x.copy(ctx, to, image), to.Close()); err != nil {
		return errors.Join(err, os.Remove(toPath))
	}
	return nil
}

func (x *Index) copy(ctx context.Context, to, image *os.File) error {
	var sum fsutil.Checksum
	for buffer := make([]byte, bufferBytes); ctx.Err() == nil; {
		n, err := image.Read(buffer)
		switch {
		case errors.Is(err, io.EOF) && sum != x.Checksum:
			return fmt.Errorf("%s has changed", image.Name())
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
		sum = fsutil.Checksum{Bytes: sum.Bytes + int64(n), CRC32C: crc32.Update(sum.CRC32C, castagnoli, buffer[:n])}
		if _, err := to.Write(buffer[:n]); err != nil {
			return err
		}
	}
	return ctx.Err()
}
