// Package tree moves files and directories: it walks them, carries them
// between the host and the init, and unpacks them without trusting them.
//
// The init imports it, so it may not import archive/tar, which links to the C library.
package tree

import (
	"fmt"
	"io"
	"io/fs"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/guest"
)

const (
	// MaxEntries is how many files, directories and links one transfer may have.
	MaxEntries = 1_000_000
	// MaxBytes is how much they may hold in all.
	MaxBytes = 64 << 30
	// MaxNameBytes bounds a path, and a link's target.
	MaxNameBytes = 4096
)

// Kind is what an entry is.
type Kind string

// A HardLink is only ever unpacked, and Other, such as a device, only ever listed.
const (
	File      Kind = "file"
	Directory Kind = "directory"
	Symlink   Kind = "symlink"
	HardLink  Kind = "hard link"
	Other     Kind = "other"
)

// Entry describes one file, directory or link.
type Entry struct {
	// Name has slashes, and is relative to where the tree is put.
	Name string
	Kind Kind
	// Mode has only permissions.
	Mode fs.FileMode
	// Size is that of a File's content, or -1 if it is not known.
	Size    int64
	ModTime time.Time
	// Target is a link's.
	Target string
	// Details are nil unless they were asked for.
	Details *guest.FileDetails
}

// Sink takes entries, parents first. Only a File has content, which ends with an error if it is not whole.
type Sink func(entry Entry, content io.Reader) error

// Source gives entries to a sink.
type Source func(Sink) error

// Limited refuses more than one transfer may have, and names that could lead elsewhere.
func Limited(next Sink) Sink {
	var entries, bytes int64
	return func(entry Entry, content io.Reader) error {
		entries, bytes = entries+1, bytes+min(max(entry.Size, 0), MaxBytes+1)
		switch {
		case entries > MaxEntries:
			return fmt.Errorf("there are more than %d files; copy them in parts", MaxEntries)
		case bytes > MaxBytes:
			return fmt.Errorf("there is more than %d GiB; copy it in parts", MaxBytes>>30)
		case len(entry.Name) > MaxNameBytes || len(entry.Target) > MaxNameBytes:
			return fmt.Errorf("%.100q… is a path of more than %d bytes, or links to one", entry.Name, MaxNameBytes)
		case !isWithin(entry.Name), entry.Kind == HardLink && !isWithin(entry.Target):
			return fmt.Errorf("%q leads outside the destination", entry.Name)
		}
		entry.Mode &= fs.ModePerm
		return next(entry, content)
	}
}

// isWithin is [fs.ValidPath] for names in any encoding.
func isWithin(name string) bool {
	return fs.ValidPath(strings.ToValidUTF8(name, "?")) && !strings.Contains(name, "\x00")
}

// Below returns a name relative to top, if it is top or is in it.
func Below(top, name string) (below string, within bool) {
	switch top {
	case ".":
		return name, true
	case name:
		return ".", true
	default:
		return strings.CutPrefix(name, top+"/")
	}
}

// CopyContent copies exactly an entry's size, if that is known.
func CopyContent(to io.Writer, entry Entry, content io.Reader) error {
	if entry.Size < 0 {
		_, err := io.Copy(to, content)
		return err
	}
	_, err := io.CopyN(to, content, entry.Size)
	if err == io.EOF {
		return fmt.Errorf("%s shrank while it was being copied", entry.Name)
	}
	return err
}
