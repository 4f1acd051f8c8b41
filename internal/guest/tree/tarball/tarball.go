// Package tarball turns trees into tar archives, and back.
package tarball

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"

	"github.com/sandpit/sandpit/internal/guest/tree"
)

var typeFlags = map[tree.Kind]byte{tree.File: tar.TypeReg, tree.Directory: tar.TypeDir, tree.Symlink: tar.TypeSymlink}

// Write writes only files, directories and symbolic links, with no owner and no set-id bit.
// If the source fails, the archive is left without its end.
func Write(to io.Writer, source tree.Source) error {
	archive := tar.NewWriter(to)
	err := source(tree.Limited(func(entry tree.Entry, content io.Reader) error {
		header := &tar.Header{Typeflag: typeFlags[entry.Kind], Name: entry.Name, Mode: int64(entry.Mode), ModTime: entry.ModTime}
		switch entry.Kind {
		case tree.File:
			header.Size = entry.Size
		case tree.Directory:
			header.Name += "/"
		case tree.Symlink:
			header.Linkname = entry.Target
		default:
			return fmt.Errorf("%q is not a file, a directory or a symbolic link", entry.Name)
		}
		if err := archive.WriteHeader(header); err != nil || entry.Kind != tree.File {
			return err
		}
		return tree.CopyContent(archive, entry, content)
	}))
	if err != nil {
		return err
	}
	return archive.Close()
}

// Read reads an archive, and whatever pads it, to the end.
func Read(from io.Reader) tree.Source { return read(from, false) }

// ReadWhole is Read for an archive that must have its end marker. Without one, an archive that was cut between two files seems whole.
func ReadWhole(from io.Reader) tree.Source { return read(from, true) }

// endBytes is the size of the end marker. No padding is as long.
const endBytes = 1024

// zeroCounter counts the zero bytes with which what it has read ends.
type zeroCounter struct {
	io.Reader
	zeros int
}

func (c *zeroCounter) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	rest := len(bytes.TrimRight(p[max(n-endBytes, 0):n], "\x00"))
	if rest > 0 {
		c.zeros = 0
	}
	c.zeros += min(n, endBytes) - rest
	return n, err
}

func read(from io.Reader, needsEnd bool) tree.Source {
	return func(sink tree.Sink) error {
		counted := &zeroCounter{Reader: from}
		archive := tar.NewReader(counted)
		for sink = tree.Limited(sink); ; {
			counted.zeros = 0
			header, err := archive.Next()
			if err == io.EOF && needsEnd && counted.zeros < endBytes {
				err = io.ErrUnexpectedEOF
			}
			if err == io.EOF {
				_, err = io.Copy(io.Discard, from)
				return err
			}
			if errors.Is(err, tar.ErrHeader) || err == io.ErrUnexpectedEOF {
				return fmt.Errorf("this is not a whole, uncompressed tar archive: %w", err)
			}
			if err == nil {
				err = pass(header, archive, sink)
			}
			if err != nil {
				return err
			}
		}
	}
}

func pass(header *tar.Header, content io.Reader, sink tree.Sink) error {
	entry := tree.Entry{Name: path.Clean(header.Name), Mode: fs.FileMode(header.Mode), ModTime: header.ModTime}
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse:
		entry.Kind, entry.Size = tree.File, header.Size
		if err := sink(entry, content); err != nil {
			return err
		}
		_, err := io.Copy(io.Discard, content) // zeros that the sink has left must not pass for the end marker
		return err
	case tar.TypeDir:
		entry.Kind = tree.Directory
	case tar.TypeSymlink:
		entry.Kind, entry.Target = tree.Symlink, header.Linkname
	case tar.TypeLink:
		entry.Kind, entry.Target = tree.HardLink, path.Clean(header.Linkname)
	case tar.TypeXGlobalHeader: // as git archive writes
		return nil
	default:
		return fmt.Errorf("%q is not a file, a directory or a link, and was refused", header.Name)
	}
	return sink(entry, nil)
}
