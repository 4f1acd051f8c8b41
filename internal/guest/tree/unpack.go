package tree

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"
)

// Owner is whom new files are given to.
type Owner struct{ UID, GID int }

// Unpack writes a tree into dir, which must exist. With a nil owner, the files are this process's.
//
// Nothing is written outside dir, or through a link: a file or link that is in
// the way is replaced, once its replacement is whole. A directory that exists keeps its mode.
func Unpack(dir string, owner *Owner, source Source) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	u := &unpacker{root: root, owner: owner, made: map[string]Entry{}, checked: "."}
	return cmp.Or(source(Limited(u.add)), u.finish())
}

// maxRememberedBytes bounds the names of new directories, which are kept until the end.
const maxRememberedBytes = 64 << 20

type unpacker struct {
	root  *os.Root
	owner *Owner
	// made are the new directories, whose own modes might keep us out until the end.
	made            map[string]Entry
	rememberedBytes int
	// checked is a path of real directories. No entry replaces a directory, so it stays one.
	checked string
}

func (u *unpacker) add(entry Entry, content io.Reader) error {
	if _, err := filepath.Localize(strings.ToValidUTF8(entry.Name, "_")); err != nil {
		return fmt.Errorf("%q cannot be the name of a file on this system", entry.Name)
	}
	if entry.Kind == Directory {
		err := u.ensureDir(entry.Name)
		if _, isNew := u.made[entry.Name]; isNew {
			u.made[entry.Name] = Entry{Mode: entry.Mode, ModTime: entry.ModTime}
		}
		return err
	}
	if err := u.ensureDir(path.Dir(entry.Name)); err != nil {
		return err
	}
	if info, err := u.root.Lstat(entry.Name); err == nil && info.IsDir() {
		return fmt.Errorf("%s is a directory, which a %s may not replace", u.show(entry.Name), entry.Kind)
	} else if err == nil && info.Mode()&(fs.ModeDevice|fs.ModeNamedPipe|fs.ModeSocket) != 0 { // such as /dev/null
		return fmt.Errorf("%s is a device, a socket or a pipe, which a copy may not replace", u.show(entry.Name))
	}
	draft := path.Join(path.Dir(entry.Name), fmt.Sprintf(".sandpit-%x", rand.Uint64()))
	err := u.create(draft, entry, content)
	if err == nil {
		err = u.root.Rename(draft, entry.Name)
	}
	if err != nil || entry.Kind == HardLink { // renaming one name of a file onto another leaves both
		_ = u.root.Remove(draft) // it may never have been made
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok && path.Base(filepath.ToSlash(failed.Path)) == path.Base(draft) {
		return fmt.Errorf("writing %s: %w", u.show(entry.Name), failed.Err)
	}
	return err
}

func (u *unpacker) create(draft string, entry Entry, content io.Reader) error {
	switch entry.Kind {
	case HardLink:
		return u.root.Link(entry.Target, draft)
	case Symlink:
		return cmp.Or(u.root.Symlink(entry.Target, draft), u.give(draft))
	case File:
		file, err := u.root.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		err = CopyContent(file, entry, content)
		return cmp.Or(err, u.give(draft), file.Chmod(entry.Mode), file.Close(), u.root.Chtimes(draft, time.Time{}, entry.ModTime))
	default:
		return fmt.Errorf("%q is not a file, a directory or a link, and was refused", entry.Name)
	}
}

// ensureDir makes what is missing of a path, and refuses one that has a link in it.
func (u *unpacker) ensureDir(name string) error {
	if name == "." || strings.HasPrefix(u.checked+"/", name+"/") {
		return nil
	}
	if err := u.ensureDir(path.Dir(name)); err != nil {
		return err
	}
	switch info, err := u.root.Lstat(name); {
	case errors.Is(err, fs.ErrNotExist):
		if u.rememberedBytes += len(name); u.rememberedBytes > maxRememberedBytes || len(u.made) >= MaxEntries {
			return errors.New("there are too many directories; copy them in parts")
		}
		if err := cmp.Or(u.root.Mkdir(name, 0o700), u.give(name)); err != nil {
			return err
		}
		u.made[strings.Clone(name)] = Entry{Mode: 0o755}
	case err != nil:
		return err
	case info.Mode().Type() == fs.ModeSymlink:
		return fmt.Errorf("%s is a link, and nothing is written through one; remove it, or copy elsewhere", u.show(name))
	case !info.IsDir():
		return fmt.Errorf("%s is a file, which a directory may not replace", u.show(name))
	}
	u.checked = name
	return nil
}

func (u *unpacker) give(name string) error {
	if u.owner == nil {
		return nil
	}
	return u.root.Lchown(name, u.owner.UID, u.owner.GID)
}

// finish does children before their parents.
func (u *unpacker) finish() (err error) {
	names := make([]string, 0, len(u.made))
	for name := range u.made {
		names = append(names, name)
	}
	slices.Sort(names)
	for _, name := range slices.Backward(names) {
		err = cmp.Or(err, u.root.Chtimes(name, time.Time{}, u.made[name].ModTime), u.chmodDirectory(name, u.made[name].Mode))
	}
	return err
}

func (u *unpacker) show(name string) string { return filepath.Join(u.root.Name(), name) }

// chmodDirectory avoids Root.Chmod, which before Linux 6.6 goes through /proc/self/fd. The init has covered its own.
func (u *unpacker) chmodDirectory(name string, mode fs.FileMode) error {
	if runtime.GOOS != "linux" {
		return u.root.Chmod(name, mode)
	}
	dir, err := u.root.Open(name + "/.") // which fails at once for a pipe
	if err != nil {
		return err
	}
	return cmp.Or(dir.Chmod(mode), dir.Close())
}
