package artifact

import (
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"time"

	"github.com/klauspost/compress/flate"
)

// zipTime is the time of every entry: a day into the format's range, so that
// it is valid in every time zone.
var zipTime = time.Date(1980, time.January, 2, 0, 0, 0, 0, time.UTC)

// WriteZip streams the entries to w. Its bytes depend only on what [Files.Digest]
// does: paths, modes, link targets and contents.
func (f *Files) WriteZip(w io.Writer) error {
	// Unlike the standard library's, this compressor's output does not change with the Go release.
	compressor, err := flate.NewWriter(nil, flate.DefaultCompression)
	if err != nil {
		return err
	}
	archive := zip.NewWriter(w)
	archive.RegisterCompressor(zip.Deflate, func(w io.Writer) (io.WriteCloser, error) {
		compressor.Reset(w)
		return compressor, nil
	})
	buffer := make([]byte, copyBufferBytes)
	for _, entry := range f.Entries {
		if err := f.zipEntry(archive, entry, buffer); err != nil {
			return fmt.Errorf("zipping %s: %w", entry.Path, err)
		}
	}
	return archive.Close()
}

func (f *Files) zipEntry(archive *zip.Writer, entry Entry, buffer []byte) error {
	if strings.Contains(entry.Path, `\`) {
		return errors.New("readers of zips take a backslash for a separator; rename it, or add it to .dockerignore")
	}
	header := &zip.FileHeader{Name: entry.Path, Method: zip.Deflate, Modified: zipTime}
	header.SetMode(entry.Mode)
	if entry.Mode.IsDir() {
		header.Name += "/"
	}
	content, err := archive.CreateHeader(header)
	switch {
	case err != nil || entry.Mode.IsDir():
		return err
	case entry.Mode.Type() == fs.ModeSymlink:
		_, err = io.WriteString(content, entry.LinkTarget)
		return err
	default:
		return f.copyFile(content, entry.Path, buffer)
	}
}
