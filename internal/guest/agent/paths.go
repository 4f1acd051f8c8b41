//go:build linux

package agent

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/guest/tree"
)

// makeDirs creates a directory with a mode, and its missing parents with 0755. One that exists is left as it is.
func makeDirs(dir string, mode fs.FileMode, owner tree.Owner) error {
	dir = filepath.Clean(dir)
	existing := dir
	info, err := os.Stat(existing)
	for err != nil && existing != filepath.Dir(existing) {
		existing = filepath.Dir(existing)
		info, err = os.Stat(existing)
	}
	switch {
	case err != nil:
		return err
	case !info.IsDir():
		return fmt.Errorf("%s is a file, not a directory", existing)
	case existing == dir:
		return nil
	}
	missing, err := filepath.Rel(existing, dir)
	if err != nil {
		return err
	}
	return tree.Unpack(existing, &owner, func(sink tree.Sink) error {
		return sink(tree.Entry{Name: missing, Kind: tree.Directory, Mode: mode}, nil)
	})
}

// ownName drops the last slashes of a path, which would lead through a link, and refuses one that ends in no name.
func ownName(path string) (string, error) {
	trimmed := strings.TrimRight(path, "/")
	if _, name := filepath.Split(trimmed); name == "" || name == "." || name == ".." {
		return "", fmt.Errorf("%s does not end with the name of a file or directory; give that name", path)
	}
	return trimmed, nil
}

// existing is ownName for a path that must exist. It does not follow a link.
func existing(path string) (string, fs.FileInfo, error) {
	path, err := ownName(path)
	if err != nil {
		return "", nil, err
	}
	info, err := os.Lstat(path)
	return path, info, explainMissing(path, err)
}

func remove(path string, recursive bool) error {
	path, _, err := existing(path)
	if err != nil {
		return err
	}
	if recursive {
		return os.RemoveAll(path)
	}
	if err = os.Remove(path); errors.Is(err, unix.ENOTEMPTY) {
		return fmt.Errorf("%s is a directory that is not empty; to delete all that is in it, remove it recursively", path)
	}
	return err
}

// move gives a file or a tree a new name, and makes the parents of that. It replaces a file or a link, but never a directory.
func move(from, to string, owner tree.Owner) error {
	from, source, err := existing(from)
	if err != nil {
		return err
	}
	if _, err := ownName(to); err != nil || strings.HasSuffix(to, "/") {
		return fmt.Errorf("%s names a directory; add the new name", to)
	}
	switch old, err := os.Lstat(to); {
	case filepath.Clean(from) == filepath.Clean(to) && err == nil && os.SameFile(source, old):
		return nil
	case err == nil && old.IsDir():
		return fmt.Errorf("%s is a directory, which a move may not replace; remove it or, to move into it, add the new name", to)
	case err == nil && source.IsDir():
		return fmt.Errorf("%s is not a directory, so a move may not replace it with one; remove it first", to)
	case strings.HasPrefix(filepath.Clean(to), filepath.Clean(from)+"/"):
		return fmt.Errorf("%s cannot be moved into itself", from)
	}
	parent, _ := filepath.Split(to)
	if err := makeDirs(parent, 0o755, owner); err != nil {
		return err
	}
	// Linux's overlay also answers so for a directory of the image.
	if err := os.Rename(from, to); !errors.Is(err, unix.EXDEV) {
		return err
	}
	return moveByCopy(from, to)
}

// moveByCopy removes the source only once all of the copy is in its place.
func moveByCopy(from, to string) error {
	fromDir, fromName := filepath.Split(from)
	toDir, toName := filepath.Split(to)
	source, err := os.OpenRoot(fromDir)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenRoot(toDir)
	if err != nil {
		return err
	}
	defer target.Close()
	top, err := source.Lstat(fromName)
	if err != nil {
		return err
	}
	parent, err := source.Stat(".")
	if err != nil {
		return err
	}
	if top.IsDir() && deviceOf(top) != deviceOf(parent) {
		return fmt.Errorf("%s is a mount point, which cannot be moved", from)
	}
	c := cloner{source: source, target: target, draft: tree.TempName()}
	if err = c.clone(fromName, c.draft); err == nil {
		err = target.Rename(c.draft, toName)
	}
	if err != nil {
		_ = target.RemoveAll(c.draft) // the first error says more
		return fmt.Errorf("moving %s to another file system: %w", from, err)
	}
	return source.RemoveAll(fromName)
}

func deviceOf(info fs.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Dev }

// cloner copies a tree with its owners and set-id bits, which a transfer drops.
type cloner struct {
	source, target *os.Root
	draft          string
}

func (c cloner) clone(from, to string) error {
	info, err := c.source.Lstat(from)
	if err != nil {
		return err
	}
	stat := info.Sys().(*syscall.Stat_t)
	var made *os.File
	switch info.Mode().Type() {
	case fs.ModeSymlink:
		target, err := c.source.Readlink(from)
		if err != nil {
			return err
		}
		return cmp.Or(c.target.Symlink(target, to), c.target.Lchown(to, int(stat.Uid), int(stat.Gid)))
	case fs.ModeDir:
		if err := c.cloneDirectory(from, to); err != nil {
			return err
		}
		made, err = c.target.Open(to + "/.")
	case 0:
		made, err = c.cloneFile(from, to)
	default:
		return fmt.Errorf("%s is a device, a socket or a pipe; remove it first", from)
	}
	if err != nil {
		return err
	}
	return cmp.Or(made.Chown(int(stat.Uid), int(stat.Gid)), made.Chmod(info.Mode()), made.Close(), c.target.Chtimes(to, time.Time{}, info.ModTime()))
}

func (c cloner) cloneDirectory(from, to string) error {
	if filepath.Base(from) == c.draft { // the destination led into the source through a link
		return errors.New("a directory cannot be moved into itself")
	}
	dir, err := c.source.Open(from + "/.")
	if err != nil {
		return err
	}
	names, err := dir.Readdirnames(-1)
	if err := cmp.Or(err, dir.Close(), c.target.Mkdir(to, 0o700)); err != nil {
		return err
	}
	for _, name := range names {
		if err := c.clone(from+"/"+name, to+"/"+name); err != nil {
			return err
		}
	}
	return nil
}

func (c cloner) cloneFile(from, to string) (*os.File, error) {
	content, err := c.source.OpenFile(from, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	made, err := c.target.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	if _, err := io.Copy(made, content); err != nil {
		made.Close()
		return nil, err
	}
	return made, nil
}
