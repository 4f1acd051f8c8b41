package tree

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/sandpit/sandpit/internal/guest/exclude"
)

// TopName is the name of the first entry of a walk. As with cp, "dir/." means a directory's contents.
func TopName(slashed string) string {
	if name := path.Base(slashed); name != "/" && name != ".." && name != filepath.VolumeName(name) {
		return name
	}
	return "."
}

// Describe returns the entry for a file.
func Describe(file, name string, info fs.FileInfo) (Entry, error) {
	return describe(os.Readlink, file, name, info)
}

func describe(readlink func(string) (string, error), file, name string, info fs.FileInfo) (entry Entry, err error) {
	entry = Entry{Name: name, Kind: Other, Mode: info.Mode().Perm(), ModTime: info.ModTime()}
	switch info.Mode().Type() {
	case 0:
		entry.Kind, entry.Size = File, info.Size()
	case fs.ModeDir:
		entry.Kind = Directory
	case fs.ModeSymlink:
		entry.Kind = Symlink
		entry.Target, err = readlink(file)
	}
	return entry, err
}

// Walk returns a source for a file or a tree, under the name top. It follows no link, and leaves out devices, sockets and pipes.
func Walk(file, top string) Source { return WalkExcept(file, top, nil) }

// WalkExcept is Walk without the excluded paths, which are relative to file. It does not open them.
func WalkExcept(file, top string, excluded *exclude.List) Source {
	return func(sink Sink) error {
		info, err := os.Lstat(file)
		if err != nil {
			return err
		}
		entry, err := Describe(file, top, info)
		switch {
		case err != nil:
			return err
		case entry.Kind == Other:
			return fmt.Errorf("%s is a device, a socket or a pipe, which cannot be copied", file)
		case entry.Kind == Symlink:
			return sink(entry, nil)
		case entry.Kind == File:
			content, err := Open(file)
			if err != nil {
				return err
			}
			defer content.Close()
			return sink(entry, content)
		}
		at, err := openCursor(file)
		if err != nil {
			return err
		}
		defer at.close()
		return walkDirectory(at, entry, excluded, sink)
	}
}

// walkDirectory gives the directory where the cursor is, and all below it.
func walkDirectory(at *cursor, entry Entry, excluded *exclude.List, sink Sink) error {
	if excluded == nil || !excluded.Has(at.relative(".")) { // or else it is entered only for the exceptions in it
		if err := sink(entry, nil); err != nil {
			return err
		}
	}
	return children(at, func(dir *os.Root, name string, info fs.FileInfo) error {
		if excluded != nil && isLeftOut(excluded, at.relative(name), info.IsDir()) {
			return nil
		}
		child, err := describe(dir.Readlink, name, path.Join(entry.Name, name), info)
		switch {
		case err != nil, child.Kind == Other:
			return at.explain(err, name)
		case child.Kind == Symlink:
			return sink(child, nil)
		case child.Kind == File:
			content, err := dir.OpenFile(name, readFlags, 0)
			if err != nil {
				return at.explain(err, name)
			}
			defer content.Close()
			return sink(child, content)
		}
		defer at.up(at.depth())
		at.down(name)
		return walkDirectory(at, child, excluded, sink)
	})
}

// isLeftOut reports whether there is no need to look at a path, or below it.
func isLeftOut(excluded *exclude.List, name string, isDir bool) bool {
	if isDir {
		return excluded.HasTree(name)
	}
	return excluded.Has(name)
}

// List describes what is in a directory, and gives no content.
func List(dir string) Source {
	return func(sink Sink) error {
		at, err := openCursor(dir)
		if err != nil {
			return err
		}
		defer at.close()
		return children(at, func(dir *os.Root, name string, info fs.FileInfo) error {
			entry, _ := describe(dir.Readlink, name, name, info) // a link that cannot be read is still listed
			return sink(entry, nil)
		})
	}
}

// children visits what is where the cursor is, in order of name, and skips what is removed meanwhile.
func children(at *cursor, visit func(dir *os.Root, name string, info fs.FileInfo) error) error {
	names, err := readNames(at)
	if err != nil {
		return err
	}
	for _, name := range names {
		dir, err := at.dir()
		if err != nil {
			return err
		}
		info, err := dir.Lstat(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return at.explain(err, name)
		}
		if err := visit(dir, name, info); err != nil {
			return err
		}
	}
	return nil
}

func readNames(at *cursor) ([]string, error) {
	dir, err := at.dir()
	if err != nil {
		return nil, err
	}
	file, err := dir.Open(".")
	if err != nil {
		return nil, at.explain(err, ".")
	}
	defer file.Close()
	names, err := file.Readdirnames(-1)
	slices.Sort(names)
	return names, at.explain(err, ".")
}

// readFlags do not hang on a pipe that has taken a file's place.
const readFlags = os.O_RDONLY | syscall.O_NONBLOCK

// Open opens a file to read, and does not hang if it is a pipe.
func Open(file string) (*os.File, error) { return os.OpenFile(file, readFlags, 0) }
