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
	"sync"
	"syscall"
	"time"

	"github.com/sandpit/sandpit/internal/guest/exclude"
)

// Owner is the owner of new files.
type Owner struct{ UID, GID int }

// Options say how a tree is unpacked.
type Options struct {
	// Owner is nil if the files are this process's.
	Owner *Owner
	// Top is the name of the tree's first entry: one name, or "." for the destination itself, which is the default.
	// Any entry that is not at or below it is refused.
	Top string
	// Exclude has paths, relative to Top, that are neither written nor deleted.
	Exclude *exclude.List
	// Retype lets a directory replace a file or a link, and the reverse. If the transfer fails, the old one is put back.
	Retype bool
	// KeepAs, unless it is nil, saves a directory that Retype would delete, if it is not empty. The directory is
	// renamed beside itself, as NAME.replaced or NAME.replaced-2, and KeepAs is given its old and new paths.
	KeepAs func(from, to string)
	// SafeModes keeps the source from choosing who has access. The owner can read and write everything, nobody
	// else can write anything, and a file that replaces another gives the group and others no more than that did.
	SafeModes bool
	// Delete removes from below Top what the source did not have, once all of that has arrived.
	// It leaves devices, sockets and pipes, which no source has.
	Delete bool
}

// Unpack is [Options.Unpack] with only an owner.
func Unpack(dir string, owner *Owner, source Source) error {
	return Options{Owner: owner}.Unpack(dir, source)
}

// Unpack writes a tree into dir, which must exist.
//
// Nothing is written or deleted outside dir, or through a link: a file or link that is in the way
// is replaced, once its replacement is whole. A directory that exists keeps its mode, even one that forbids writing.
func (o Options) Unpack(dir string, source Source) error {
	o.Top = cmp.Or(o.Top, ".")
	if !isWithin(o.Top) || strings.Contains(o.Top, "/") {
		return fmt.Errorf("%q is not the name of a file", o.Top)
	}
	if o.Delete && o.Top == "." && IsRoot(dir) {
		return fmt.Errorf("%s is the root directory, from which a copy may not delete; name a directory in it", dir)
	}
	at, err := openCursor(dir)
	if err != nil {
		return err
	}
	defer at.close()
	base := &directory{name: "."}
	u := &unpacker{Options: o, at: at, path: []*directory{base}, known: map[directoryName]*directory{}, mountPoints: sync.OnceValue(mountPoints)}
	err = source(Limited(u.add))
	at.up(0)
	u.failed = err != nil
	return cmp.Or(err, u.finish(base), u.setAttributes(base))
}

// IsRoot reports whether a path leads to the root directory.
func IsRoot(dir string) bool {
	root, rootErr := os.Stat("/")
	info, err := os.Stat(dir)
	return rootErr == nil && err == nil && os.SameFile(root, info)
}

// maxRememberedBytes bounds the names that are kept until the end.
const maxRememberedBytes = 64 << 20

type unpacker struct {
	Options
	at *cursor
	// path has the destination, and then the directory for each of the cursor's names.
	path []*directory
	// known are real directories. No entry replaces one of them, so they stay so.
	known           map[directoryName]*directory
	rememberedBytes int
	mountPoints     func() []string
	// sawAny is set by the first entry. A source with none is no reason to delete.
	sawAny bool
	// failed is set at the end, if the tree did not arrive whole.
	failed bool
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
	// An old one that kept us out gets its oldMode back at the end.
	unlocked bool
	oldMode  fs.FileMode
	// received has the names that the source had in it. It is kept only for Delete.
	received map[string]bool
	replaced []replacement
}

func (u *unpacker) add(entry Entry, content io.Reader) error {
	if _, err := filepath.Localize(strings.ToValidUTF8(entry.Name, "_")); err != nil {
		return fmt.Errorf("%q cannot be the name of a file on this system", entry.Name)
	}
	u.sawAny = true
	below, within := Below(u.Top, entry.Name)
	switch {
	case !within:
		return fmt.Errorf("the %s %q was not asked for, since it is not in %q", entry.Kind, entry.Name, u.Top)
	case u.Exclude.Has(below):
		return nil
	case entry.Name == "." && entry.Kind == Directory && !u.path[0].unlocked:
		if info, err := u.at.open[0].Lstat("."); err == nil {
			u.path[0].unlocked, u.path[0].oldMode = unlock(u.at.open[0], ".", info), info.Mode()
		}
	}
	if entry.Kind == Directory {
		if err := u.enter(entry.Name); err != nil {
			return err
		}
		entered := u.here()
		entered.mode, entered.modTime = entry.Mode, entry.ModTime
		if u.SafeModes {
			entered.mode = entry.Mode&^0o022 | 0o700
		}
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
	if err := u.receive(name); err != nil {
		return err
	}
	old, err := dir.Lstat(name)
	if u.SafeModes {
		entry.Mode = entry.Mode&^0o022 | 0o600
		if err == nil && old.Mode().IsRegular() {
			entry.Mode &= old.Mode() | 0o700
		}
	}
	isRetyped := err == nil && old.IsDir()
	if err == nil && (isRetyped || isSpecial(old)) {
		if err := u.checkReplaceable(name, old, entry.Kind); err != nil {
			return err
		}
	}
	if dir, err = u.at.dir(); err != nil { // the check may have moved the cursor
		return err
	}
	tempName := TempName()
	err = u.create(dir, tempName, entry, content)
	if err == nil && isRetyped {
		if err = u.setAside(dir, name); errors.Is(err, syscall.EXDEV) { // Linux's overlay cannot rename a directory of the image
			if err = u.replaceLater(dir, name, tempName); err == nil {
				return nil
			}
		}
	}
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

// TempName returns a name for a file that is not in its place yet, or any more.
func TempName() string { return fmt.Sprintf(".sandpit-%x", rand.Uint64()) }

// here is the directory where the cursor is, while entries arrive.
func (u *unpacker) here() *directory { return u.path[len(u.path)-1] }

func (u *unpacker) remember(name string) error {
	if u.rememberedBytes += len(name); u.rememberedBytes > maxRememberedBytes || len(u.known) >= MaxEntries {
		return errors.New("there are too many directories and names; copy them in parts")
	}
	return nil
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
		err = writeSparse(file, entry, content)
		return cmp.Or(err, u.chown(dir, tempName), file.Chmod(entry.Mode), file.Close(), dir.Chtimes(tempName, time.Time{}, entry.ModTime))
	default:
		return fmt.Errorf("%q is not a file, a directory or a link, and was refused", entry.Name)
	}
}

// enter moves the cursor to a directory. It makes what is missing of its path, and follows no link.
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
		next, err := u.child(u.here(), name)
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
	if err := cmp.Or(u.remember(name), u.receive(name)); err != nil {
		return nil, err
	}
	child := &directory{name: strings.Clone(name), mode: 0o755}
	if err := u.ensureDir(child); err != nil {
		return nil, err
	}
	u.known[directoryName{parent, child.name}] = child
	parent.children = append(parent.children, child)
	return child, nil
}

func (u *unpacker) ensureDir(child *directory) error {
	name := child.name
	dir, err := u.at.dir()
	if err != nil {
		return err
	}
	info, err := dir.Lstat(name)
	if err == nil && !info.IsDir() {
		if err := u.checkReplaceable(name, info, Directory); err != nil {
			return err
		}
		if err := u.setAside(dir, name); err != nil {
			return err
		}
		err = fs.ErrNotExist
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = dir.Mkdir(name, 0o700)
		if child.isNew = err == nil; child.isNew {
			return u.at.explain(u.chown(dir, name), name)
		}
		if errors.Is(err, fs.ErrExist) { // another transfer was quicker
			info, err = dir.Lstat(name)
		}
	}
	switch {
	case err != nil:
		return u.at.explain(err, name)
	case !info.IsDir():
		return fmt.Errorf("%s was changed during the copy", u.at.show(name))
	}
	if err := u.checkSpelling(name); err != nil {
		return err
	}
	child.unlocked, child.oldMode = unlock(dir, name, info), info.Mode()
	return nil
}

func (u *unpacker) chown(dir *os.Root, name string) error {
	if u.Owner == nil {
		return nil
	}
	return dir.Lchown(name, u.Owner.UID, u.Owner.GID)
}

// finish ends the work in the parent, which is where the cursor is, and below it. Children come before their parents.
func (u *unpacker) finish(parent *directory) (err error) {
	depth := u.at.depth()
	for _, child := range parent.children {
		u.at.down(child.name)
		err = cmp.Or(err, u.finish(child))
		u.at.up(depth)
		err = cmp.Or(err, u.setAttributes(child))
	}
	if settled := u.settle(parent); settled != nil || u.failed || !u.Delete {
		return cmp.Or(err, settled)
	}
	return cmp.Or(err, u.deleteRest(parent))
}

func (u *unpacker) setAttributes(child *directory) error {
	if !child.isNew && !child.unlocked {
		return nil
	}
	dir, err := u.at.dir()
	if err != nil {
		return err
	}
	if child.unlocked {
		return u.at.explain(chmodDirectory(dir, child.name, child.oldMode), child.name)
	}
	return u.at.explain(cmp.Or(dir.Chtimes(child.name, time.Time{}, child.modTime), chmodDirectory(dir, child.name, child.mode)), child.name)
}

// unlock lets this process change a directory of its own, and reports whether that took a change of mode.
func unlock(parent *os.Root, name string, info fs.FileInfo) bool {
	return os.Geteuid() != 0 && info.Mode()&0o700 != 0o700 && parent.Chmod(name, info.Mode()|0o700) == nil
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
