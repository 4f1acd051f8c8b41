package tree

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
)

// receive notes that the source has a name in the cursor's directory.
func (u *unpacker) receive(name string) error {
	if !u.Delete {
		return nil
	}
	here := u.here()
	if here.received == nil {
		here.received = map[string]bool{}
	}
	here.received[strings.Clone(name)] = true
	return u.remember(name)
}

// deleteRest removes from the cursor's directory what the source did not have there.
func (u *unpacker) deleteRest(here *directory) error {
	isBase := u.at.depth() == 0
	if here.isNew || isBase && (u.Top != "." || !u.sawAny) {
		return nil
	}
	names, err := readNames(u.at)
	if err != nil {
		return err
	}
	aliases, err := u.aliases(here, names)
	if err != nil {
		return err
	}
	for _, name := range names {
		if here.received[name] {
			continue
		}
		_, failure := removeExcept(u.at, name, func(name string, info fs.FileInfo) (itself, below bool) {
			if isSpecial(info) || slices.ContainsFunc(aliases, func(alias fs.FileInfo) bool { return os.SameFile(alias, info) }) {
				return true, true
			}
			if u.Exclude == nil {
				return false, false
			}
			path := u.belowTop(name)
			return u.Exclude.Has(path), u.Exclude.HasTree(path)
		})
		err = cmp.Or(err, failure)
	}
	return err
}

// aliases describes what was received under a name that the directory spells another way, as one that ignores case may.
func (u *unpacker) aliases(here *directory, sortedNames []string) (found []fs.FileInfo, err error) {
	dir, err := u.at.dir()
	if err != nil {
		return nil, err
	}
	for name := range here.received {
		if _, listed := slices.BinarySearch(sortedNames, name); !listed {
			if info, err := dir.Lstat(name); err == nil {
				found = append(found, info)
			}
		}
	}
	return found, nil
}

// keepFunc says whether a file in the cursor's directory must stay, and whether all that is below it must.
type keepFunc func(name string, info fs.FileInfo) (itself, below bool)

// removeExcept removes a file or a tree from the cursor's directory, and follows no link. keep may be nil.
func removeExcept(at *cursor, name string, keep keepFunc) (gone bool, err error) {
	dir, err := at.dir()
	if err != nil {
		return false, err
	}
	info, err := dir.Lstat(name)
	if err != nil {
		gone = errors.Is(err, fs.ErrNotExist)
		return gone, at.explain(ignoreMissing(err), name)
	}
	var stays, allStays bool
	if keep != nil {
		stays, allStays = keep(name, info)
	}
	if info.IsDir() && !allStays {
		unlocked := unlock(dir, name, info)
		emptied, failure := emptyExcept(at, name, keep)
		if dir, err = at.dir(); err != nil {
			return false, err
		}
		if stays = stays || !emptied; stays && unlocked {
			failure = cmp.Or(failure, at.explain(chmodDirectory(dir, name, info.Mode()), name))
		}
		if failure != nil {
			return false, failure
		}
	}
	if stays {
		return false, nil
	}
	err = ignoreMissing(dir.Remove(name))
	return err == nil, at.explain(err, name)
}

func emptyExcept(at *cursor, name string, keep keepFunc) (emptied bool, err error) {
	defer at.up(at.depth())
	at.down(name)
	names, err := readNames(at)
	emptied = err == nil
	for _, name := range names {
		gone, failure := removeExcept(at, name, keep)
		emptied, err = emptied && gone, cmp.Or(err, failure)
	}
	return emptied, err
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
