package tree

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strings"
)

// replacement is a path whose type a transfer has changed. What was there is kept under another name until the end.
type replacement struct {
	name, aside string
	// isPending says that the old one could not be renamed, so the new one waits aside instead.
	isPending bool
}

func isSpecial(info fs.FileInfo) bool {
	return info.Mode()&(fs.ModeDevice|fs.ModeNamedPipe|fs.ModeSocket) != 0
}

// checkReplaceable says why something in the cursor's directory may not give way to an entry of another kind.
func (u *unpacker) checkReplaceable(name string, old fs.FileInfo, kind Kind) error {
	shown := u.at.show(name)
	switch {
	case isSpecial(old): // such as /dev/null
		return fmt.Errorf("%s is a device, a socket or a pipe, which a copy may not replace", shown)
	case u.Retype && name != "." && !u.hasMade(name, old):
	case old.IsDir():
		return fmt.Errorf("%s is a directory, which a %s may not replace", shown, kind)
	case old.Mode().Type() == fs.ModeSymlink:
		return fmt.Errorf("%s is a link, and nothing is written through one; remove it, or copy elsewhere", shown)
	default:
		return fmt.Errorf("%s is a file, which a directory may not replace", shown)
	}
	if old.IsDir() {
		if err := u.checkNoMount(name); err != nil {
			return err
		}
	}
	if u.Exclude == nil || old.IsDir() && u.KeepAs != nil { // which deletes nothing
		return u.checkSpelling(name)
	}
	return cmp.Or(u.checkSpelling(name), u.checkNotExcluded(name, old, shown))
}

// checkSpelling refuses a name that exists only because case is ignored, since the patterns were not asked about the real one.
func (u *unpacker) checkSpelling(name string) error {
	if u.Exclude == nil || runtime.GOOS == "linux" {
		return nil
	}
	names, err := readNames(u.at)
	if err == nil && !slices.Contains(names, name) {
		return fmt.Errorf("%s exists under another spelling; rename it, or copy elsewhere", u.at.show(name))
	}
	return err
}

// hasMade reports whether this transfer has been in a directory, or has retyped a path already.
func (u *unpacker) hasMade(name string, info fs.FileInfo) bool {
	dir, err := u.at.dir()
	isSame := func(other string) bool { // names are not enough, since some file systems ignore case
		otherInfo, err := dir.Lstat(other)
		return other == name || err == nil && os.SameFile(info, otherInfo)
	}
	if err != nil {
		return true
	}
	if info.IsDir() {
		return slices.ContainsFunc(u.here().children, func(child *directory) bool { return isSame(child.name) })
	}
	return slices.ContainsFunc(u.here().replaced, func(r replacement) bool { return isSame(r.name) })
}

// checkNotExcluded fails if something in the cursor's directory is excluded, or holds anything that is.
func (u *unpacker) checkNotExcluded(name string, info fs.FileInfo, replaced string) error {
	if u.Exclude.Has(u.belowTop(name)) {
		return fmt.Errorf("%s has changed its type, but replacing it would delete %s, which is excluded; move or remove that first", replaced, u.at.show(name))
	}
	if !info.IsDir() {
		return nil
	}
	defer u.at.up(u.at.depth())
	u.at.down(name)
	return children(u.at, func(_ *os.Root, name string, info fs.FileInfo) error { return u.checkNotExcluded(name, info, replaced) })
}

// belowTop returns the path from Top to a file in the cursor's directory.
func (u *unpacker) belowTop(name string) string {
	below, _ := Below(u.Top, u.at.relative(name))
	return below
}

func (u *unpacker) setAside(dir *os.Root, name string) error {
	aside := TempName()
	if err := u.remember(name + aside); err != nil {
		return err
	}
	if err := dir.Rename(name, aside); err != nil {
		return fmt.Errorf("replacing %s: %w", u.at.show(name), cmp.Or(errors.Unwrap(err), err))
	}
	u.here().replaced = append(u.here().replaced, replacement{name: strings.Clone(name), aside: aside})
	return nil
}

// replaceLater leaves the new entry aside until the end, for a directory that cannot be renamed.
func (u *unpacker) replaceLater(dir *os.Root, name, aside string) error {
	if u.KeepAs != nil && !isEmpty(dir, name) {
		return fmt.Errorf("%s is a directory that is in the way, and cannot be renamed on this file system; move or remove it first", u.at.show(name))
	}
	u.here().replaced = append(u.here().replaced, replacement{strings.Clone(name), aside, true})
	return nil
}

func isEmpty(parent *os.Root, name string) bool {
	dir, err := parent.Open(name + "/.")
	if err != nil {
		return false
	}
	defer dir.Close()
	_, err = dir.Readdirnames(1)
	return err == io.EOF
}

// settle ends the replacements in the cursor's directory or, if the transfer failed, undoes them.
func (u *unpacker) settle(here *directory) (err error) {
	for _, r := range here.replaced {
		if u.failed == r.isPending { // the one to keep has the name already
			err = cmp.Or(err, u.dropAside(r))
		} else {
			err = cmp.Or(err, u.takeFromAside(r))
		}
	}
	return err
}

// dropAside removes what was set aside, or finds a name for a directory that is to be kept.
func (u *unpacker) dropAside(r replacement) error {
	dir, err := u.at.dir()
	if err != nil {
		return err
	}
	if info, err := dir.Lstat(r.aside); u.KeepAs == nil || err == nil && (!info.IsDir() || isEmpty(dir, r.aside)) {
		_, err := removeExcept(u.at, r.aside, nil)
		return err
	}
	kept := keptName(dir, r.name)
	if dir.Rename(r.aside, kept) != nil { // as when the name is too long
		kept = r.aside
	}
	u.KeepAs(u.at.show(r.name), u.at.show(kept))
	return nil
}

func keptName(dir *os.Root, name string) string {
	kept := name + ".replaced"
	for n := 2; ; n++ {
		if _, err := dir.Lstat(kept); err != nil {
			return kept
		}
		kept = fmt.Sprint(name, ".replaced-", n)
	}
}

func (u *unpacker) takeFromAside(r replacement) error {
	if _, err := removeExcept(u.at, r.name, nil); err != nil {
		return err
	}
	dir, err := u.at.dir()
	if err != nil {
		return err
	}
	return dir.Rename(r.aside, r.name)
}
