package client

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/sandpit/sandpit/internal/guest/tree"
	"github.com/sandpit/sandpit/internal/guest/tree/tarball"
)

const copyBufferBytes = 128 << 10

// Upload copies a file or a tree into the MicroVM, keeping modes, times, links
// and empty directories. The copies belong to the app's user.
//
// As with cp, if guestPath is a directory or ends with a slash, the copy goes
// into it, and otherwise it is the copy's name. A localPath that ends with "/." means a directory's contents.
func (vm *MicroVM) Upload(ctx context.Context, localPath, guestPath string) error {
	if vm.client.IsAWS() {
		return ErrUnsupported
	}
	source, err := os.Lstat(localPath)
	if err != nil {
		return err
	}
	existing, err := vm.Stat(ctx, guestPath)
	if err != nil && !errors.Is(err, ErrNoPath) {
		return err
	}
	dir, top := guestPath, tree.TopName(filepath.ToSlash(localPath))
	switch {
	case existing.IsDir(), strings.HasSuffix(guestPath, "/"), strings.HasSuffix(guestPath, "/."):
	case err == nil && source.IsDir():
		return fmt.Errorf("%s is a file in the MicroVM, which a directory may not replace", guestPath)
	default:
		dir, top = path.Split(guestPath)
	}
	return vm.put(ctx, vm.filePath("/archive", cmp.Or(dir, ".")), func(body io.Writer) error {
		buffered := bufio.NewWriterSize(body, copyBufferBytes)
		if err := tarball.Write(buffered, tree.Walk(localPath, top)); err != nil {
			return err
		}
		return buffered.Flush()
	})
}

// Download is the reverse of Upload.
//
// It does not trust the MicroVM: it writes only under the name that was asked for,
// never through a link, and makes no device and no set-id file. Symbolic links are kept
// as they are, and may point anywhere, so take care when you read what was copied.
func (vm *MicroVM) Download(ctx context.Context, guestPath, localPath string) error {
	archive, err := vm.openBody(ctx, "/archive", guestPath)
	if err != nil {
		return err
	}
	defer archive.Close()
	return unpackAs(bufio.NewReaderSize(archive, copyBufferBytes), tree.TopName(guestPath), localPath)
}

// unpackAs unpacks top and its contents from an archive, and refuses any other entry.
func unpackAs(archive io.Reader, top, localPath string) error {
	dir, name, err := placeOf(top, localPath)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return tree.Unpack(dir, nil, func(sink tree.Sink) error {
		return tarball.Read(archive)(func(entry tree.Entry, content io.Reader) error {
			below, within := strings.CutPrefix(entry.Name+"/", top+"/")
			if top == "." {
				below, within = entry.Name, true
			}
			if !within || entry.Kind == tree.HardLink {
				return fmt.Errorf("the MicroVM sent the %s %q, which was not asked for", entry.Kind, entry.Name)
			}
			entry.Name = path.Join(name, below)
			return sink(entry, content)
		})
	})
}

// placeOf returns the directory in which a copy goes, and its name there.
func placeOf(top, localPath string) (dir, name string, err error) {
	dir, name = filepath.Split(localPath)
	switch info, err := os.Lstat(localPath); {
	case localPath == "":
		return "", "", errors.New("no destination was named")
	case name == "", name == ".", err == nil && info.IsDir():
		return localPath, top, nil
	case err == nil && info.Mode().Type() == fs.ModeSymlink: // an earlier copy may have made it
		return "", "", fmt.Errorf("%s is a link, and nothing is written through one; remove it or, to copy into the directory that it leads to, add a slash", localPath)
	default:
		return cmp.Or(dir, "."), name, nil
	}
}
