// Package tarball turns trees into tar archives, and back.
package tarball

import (
	"archive/tar"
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
func Read(from io.Reader) tree.Source {
	return func(sink tree.Sink) error {
		archive := tar.NewReader(from)
		for sink = tree.Limited(sink); ; {
			header, err := archive.Next()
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
		return sink(entry, content)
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
