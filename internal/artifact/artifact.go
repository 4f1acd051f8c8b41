// Package artifact lists, fingerprints, zips and watches the directory that a
// sandbox is built from.
//
// A local build and the zip for AWS both take their files from [Select], so
// that they make the same image. [List] is for a directory that is already
// such a selection, such as an unpacked zip.
package artifact

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
)

// Dockerfile is the name of the build file at the top of every artifact.
const Dockerfile = "Dockerfile"

// Entry is one file, directory or symbolic link of an artifact.
type Entry struct {
	Path       string      `json:"path"`                 // relative to the root, with forward slashes
	Mode       fs.FileMode `json:"mode"`                 // type and permissions
	Size       int64       `json:"size,omitempty"`       // zero unless a regular file
	LinkTarget string      `json:"linkTarget,omitempty"` // empty unless a symbolic link
}

// Files is the content of an artifact directory.
type Files struct {
	Root    string  `json:"root"`    // absolute, with symbolic links resolved
	Entries []Entry `json:"entries"` // sorted by path, so a directory precedes its content
	// Dockerfile, unless nil, is the content of the entry of that name, whatever Root has there.
	// If that is the only entry, Root may be empty.
	Dockerfile []byte `json:"-"`
}

// InMemory reports whether the content of the entry at name is not in Root.
func (f *Files) InMemory(name string) bool { return name == Dockerfile && f.Dockerfile != nil }

// Open opens the regular file at an entry's path.
func (f *Files) Open(name string) (io.ReadCloser, error) {
	if f.InMemory(name) {
		return io.NopCloser(bytes.NewReader(f.Dockerfile)), nil
	}
	return os.Open(hostPath(f.Root, name))
}

// List returns what a build of dir sees: its files, directories and symbolic
// links, without those that .dockerignore excludes.
//
// Links are not followed, with one exception: a Dockerfile that is a link is
// listed as the regular file that it points to, which may lie outside dir.
func List(dir string) (*Files, error) { return ListContext(context.Background(), dir) }

// ListContext is [List] that can be cancelled. Many patterns and many files together can take hours.
func ListContext(ctx context.Context, dir string) (*Files, error) {
	root, rules, err := openDir(Source{Dir: dir})
	if err != nil {
		return nil, err
	}
	files, err := listFiltered(root, cancellableFilter{rules, ctx})
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return files, err
}

// cancellableFilter is a filter that excludes everything once its context has ended.
type cancellableFilter struct {
	filter
	ctx context.Context
}

func (f cancellableFilter) excludes(name string) bool {
	return f.ctx.Err() != nil || f.filter.excludes(name)
}

func (f cancellableFilter) excludesTree(dir string) bool {
	return f.ctx.Err() != nil || f.filter.excludesTree(dir)
}

// openDir checks an artifact, and returns its real path and its .dockerignore.
func openDir(source Source) (root string, rules *ignoreRules, err error) {
	if err := source.Check(); err != nil {
		return "", nil, err
	}
	if root, err = filepath.Abs(source.Dir); err != nil {
		return "", nil, err
	}
	if root, err = filepath.EvalSymlinks(root); err != nil {
		return "", nil, err
	}
	rules, err = readIgnoreRules(Source{root, source.Dockerfile})
	return root, rules, err
}

// A filter decides about paths that are relative to an artifact's root.
type filter interface {
	excludes(name string) bool
	// excludesTree reports whether dir and everything that could be in it is left out.
	excludesTree(dir string) bool
}

func listFiltered(root string, rules filter) (*Files, error) {
	entries, err := listBelow(root, ".", rules)
	if err != nil {
		return nil, unreadable(err)
	}
	slices.SortFunc(entries, byPath)
	return &Files{Root: root, Entries: entries}, nil
}

func listBelow(root, dir string, rules filter) ([]Entry, error) {
	children, err := os.ReadDir(hostPath(root, dir))
	if err != nil {
		return nil, err
	}
	var entries []Entry
	for _, child := range children {
		found, err := listChild(root, path.Join(dir, child.Name()), child.IsDir(), rules)
		// Editors create and delete temporary files while we read.
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		entries = append(entries, found...)
	}
	return entries, nil
}

// listChild returns the entry for name and for everything below it.
func listChild(root, name string, isDir bool, rules filter) ([]Entry, error) {
	excluded := rules.excludes(name)
	var below []Entry
	if isDir && !rules.excludesTree(name) {
		var err error
		below, err = listBelow(root, name, rules)
		if excluded && errors.Is(err, fs.ErrPermission) {
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
	}
	// An excluded directory stays when a "!" rule brings back something in it.
	if excluded && len(below) == 0 {
		return nil, nil
	}

	stat := os.Lstat
	if name == Dockerfile {
		stat = os.Stat
	}
	info, err := stat(hostPath(root, name))
	if err != nil {
		return nil, err
	}
	entry := Entry{Path: name, Mode: portableMode(info.Mode())}
	switch entry.Mode.Type() {
	case 0:
		entry.Size = info.Size()
	case fs.ModeDir:
	case fs.ModeSymlink:
		target, err := os.Readlink(hostPath(root, name))
		if err != nil {
			return nil, err
		}
		entry.LinkTarget = filepath.ToSlash(target)
	default:
		return nil, nil // sockets, devices and pipes have no content to build from
	}
	return append(below, entry), nil
}

// portableMode returns the mode that a file has inside a Linux image.
func portableMode(mode fs.FileMode) fs.FileMode {
	switch {
	case mode.Type() == fs.ModeSymlink:
		return fs.ModeSymlink | fs.ModePerm
	case runtime.GOOS == "windows":
		// There is no executable bit to copy, so do as Docker does.
		return mode.Type() | 0o755
	default:
		return mode & (fs.ModeType | fs.ModePerm | fs.ModeSetuid | fs.ModeSetgid | fs.ModeSticky)
	}
}

func hostPath(root, name string) string {
	return filepath.Join(root, filepath.FromSlash(name))
}

func unreadable(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("reading the artifact: %w; make it readable, or add it to .dockerignore", err)
	}
	return fmt.Errorf("reading the artifact: %w", err)
}
