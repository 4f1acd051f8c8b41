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
	"strings"
	"time"
)

// Owner is the owner of new files.
type Owner struct{ UID, GID int }

// Unpack writes a tree into dir, which must exist. With a nil owner, the files are this process's.
//
// Nothing is written outside dir, or through a link: a file or link that is in
// the way is replaced, once its replacement is whole. A directory that exists keeps its mode.
func Unpack(dir string, owner *Owner, source Source) error {
	at, err := openCursor(dir)
	if err != nil {
		return err
	}
	defer at.close()
	top := &directory{}
	u := &unpacker{at: at, owner: owner, path: []*directory{top}, known: map[directoryName]*directory{}}
	err = source(Limited(u.add))
	at.up(0)
	return cmp.Or(err, u.finish(top))
}

// maxRememberedBytes bounds the names of directories, which are kept until the end.
const maxRememberedBytes = 64 << 20

type unpacker struct {
	at    *cursor
	owner *Owner
	// path has the top, and then the directory for each of the cursor's names.
	path []*directory
	// known are real directories. No entry replaces a directory, so they stay so.
	known           map[directoryName]*directory
	rememberedBytes int
}

type directoryName struct {
	parent *directory
	name   string
}

// directory is one that the transfer has been in.
type directory struct {
	name     string
	children []*directory
	// A new one gets its mode and time at the end, since its mode might keep us out.
	isNew   bool
	mode    fs.FileMode
	modTime time.Time
}

func (u *unpacker) add(entry Entry, content io.Reader) error {
	if _, err := filepath.Localize(strings.ToValidUTF8(entry.Name, "_")); err != nil {
		return fmt.Errorf("%q cannot be the name of a file on this system", entry.Name)
	}
	if entry.Kind == Directory {
		if err := u.enter(entry.Name); err != nil {
			return err
		}
		entered := u.path[len(u.path)-1]
		entered.mode, entered.modTime = entry.Mode, entry.ModTime
		return nil
	}
	if err := u.enter(path.Dir(entry.Name)); err != nil {
		return err
	}
	dir, err := u.at.dir()
	if err != nil {
		return err
	}
	name := path.Base(entry.Name)
	if info, err := dir.Lstat(name); err == nil && info.IsDir() {
		return fmt.Errorf("%s is a directory, which a %s may not replace", u.at.show(name), entry.Kind)
	} else if err == nil && info.Mode()&(fs.ModeDevice|fs.ModeNamedPipe|fs.ModeSocket) != 0 { // such as /dev/null
		return fmt.Errorf("%s is a device, a socket or a pipe, which a copy may not replace", u.at.show(name))
	}
	tempName := fmt.Sprintf(".sandpit-%x", rand.Uint64())
	err = u.create(dir, tempName, entry, content)
	if err == nil {
		err = dir.Rename(tempName, name)
	}
	if err != nil || entry.Kind == HardLink { // renaming one name of a file onto another leaves both
		_ = dir.Remove(tempName) // it may never have been made
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok && filepath.Base(failed.Path) == tempName {
		return fmt.Errorf("writing %s: %w", u.at.show(name), failed.Err)
	}
	if failed, ok := errors.AsType[*os.LinkError](err); ok {
		return fmt.Errorf("writing %s: %w", u.at.show(name), failed.Err)
	}
	return err
}

func (u *unpacker) create(dir *os.Root, tempName string, entry Entry, content io.Reader) error {
	switch entry.Kind {
	case HardLink:
		return u.at.open[0].Link(entry.Target, path.Join(path.Dir(entry.Name), tempName))
	case Symlink:
		return cmp.Or(dir.Symlink(entry.Target, tempName), u.chown(dir, tempName))
	case File:
		file, err := dir.OpenFile(tempName, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		err = CopyContent(file, entry, content)
		return cmp.Or(err, u.chown(dir, tempName), file.Chmod(entry.Mode), file.Close(), dir.Chtimes(tempName, time.Time{}, entry.ModTime))
	default:
		return fmt.Errorf("%q is not a file, a directory or a link, and was refused", entry.Name)
	}
}

// enter moves the cursor to a directory. It makes what is missing of its path, and refuses one that has a link in it.
func (u *unpacker) enter(slashed string) error {
	var names []string
	if slashed != "." {
		names = strings.Split(slashed, "/")
	}
	shared := 0
	for shared < min(len(names), u.at.depth()) && names[shared] == u.at.names[shared] {
		shared++
	}
	u.at.up(shared)
	u.path = u.path[:shared+1]
	for _, name := range names[shared:] {
		next, err := u.child(u.path[len(u.path)-1], name)
		if err != nil {
			return err
		}
		u.at.down(next.name)
		u.path = append(u.path, next)
	}
	return nil
}

// child returns a directory in the parent, which is where the cursor is.
func (u *unpacker) child(parent *directory, name string) (*directory, error) {
	if known := u.known[directoryName{parent, name}]; known != nil {
		return known, nil
	}
	u.rememberedBytes += len(name)
	if u.rememberedBytes > maxRememberedBytes || len(u.known) >= MaxEntries {
		return nil, errors.New("there are too many directories; copy them in parts")
	}
	isNew, err := u.ensureDir(name)
	if err != nil {
		return nil, err
	}
	child := &directory{name: strings.Clone(name), isNew: isNew, mode: 0o755}
	u.known[directoryName{parent, child.name}] = child
	parent.children = append(parent.children, child)
	return child, nil
}

func (u *unpacker) ensureDir(name string) (isNew bool, err error) {
	dir, err := u.at.dir()
	if err != nil {
		return false, err
	}
	info, err := dir.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) {
		err = dir.Mkdir(name, 0o700)
		if err == nil {
			return true, u.at.explain(u.chown(dir, name), name)
		}
		if errors.Is(err, fs.ErrExist) { // another transfer was quicker
			info, err = dir.Lstat(name)
		}
	}
	switch {
	case err != nil:
		return false, u.at.explain(err, name)
	case info.Mode().Type() == fs.ModeSymlink:
		return false, fmt.Errorf("%s is a link, and nothing is written through one; remove it, or copy elsewhere", u.at.show(name))
	case !info.IsDir():
		return false, fmt.Errorf("%s is a file, which a directory may not replace", u.at.show(name))
	default:
		return false, nil
	}
}

func (u *unpacker) chown(dir *os.Root, name string) error {
	if u.owner == nil {
		return nil
	}
	return dir.Lchown(name, u.owner.UID, u.owner.GID)
}

// finish sets the modes and times of all new directories below the parent, which is
// where the cursor is. Children come before their parents.
func (u *unpacker) finish(parent *directory) (err error) {
	depth := u.at.depth()
	for _, child := range parent.children {
		u.at.down(child.name)
		err = cmp.Or(err, u.finish(child))
		u.at.up(depth)
		if child.isNew {
			err = cmp.Or(err, u.setAttributes(child))
		}
	}
	return err
}

func (u *unpacker) setAttributes(child *directory) error {
	dir, err := u.at.dir()
	if err != nil {
		return err
	}
	return u.at.explain(cmp.Or(dir.Chtimes(child.name, time.Time{}, child.modTime), chmodDirectory(dir, child.name, child.mode)), child.name)
}

// chmodDirectory avoids Root.Chmod, which before Linux 6.6 goes through /proc/self/fd. In the init, that path is mounted over.
func chmodDirectory(parent *os.Root, name string, mode fs.FileMode) error {
	if runtime.GOOS != "linux" {
		return parent.Chmod(name, mode)
	}
	dir, err := parent.Open(name + "/.") // which fails at once for a pipe
	if err != nil {
		return err
	}
	return cmp.Or(dir.Chmod(mode), dir.Close())
}
