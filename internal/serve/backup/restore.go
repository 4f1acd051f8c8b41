package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// unpackDir holds a backup, within the state directory, until all of it has been checked.
const unpackDir = ".restoring"

// RestoreOptions say how a restore treats MicroVMs.
type RestoreOptions struct {
	// KeepDeadlines lets the time since the backup count towards lifetimes and idle policies.
	KeepDeadlines bool
}

// Restored is the outcome of a restore.
type Restored struct {
	Summary
	// SetAside is where the files of a server that was never used went, if there were any.
	SetAside string `json:"setAside,omitempty"`
	// RootOwns says that the files belong to root.
	RootOwns bool `json:"-"`
}

// Check reads a whole archive, and writes nothing.
func Check(ctx context.Context, in io.Reader) (Summary, error) {
	u, err := unpack(interruptible{ctx, in.Read}, nil)
	if err != nil {
		return Summary{}, err
	}
	return u.summary, nil
}

// Restore puts all of an archive into home, or nothing. It refuses a home that has other keys, or
// a server that runs or has been used. If this process is root, the files go to home's owner.
func Restore(ctx context.Context, home state.Home, in io.Reader, options RestoreOptions) (Restored, error) {
	if errUnsupported != nil {
		return Restored{}, errUnsupported
	}
	if missing(string(home)) {
		if err := os.MkdirAll(string(home), 0o700); err != nil {
			return Restored{}, err
		}
		defer os.Remove(string(home)) // only if it is still empty
	}
	lock, err := os.Open(string(home))
	if err != nil {
		return Restored{}, err
	}
	defer lock.Close()
	if err := tryLock(lock); errors.Is(err, state.ErrLocked) {
		return Restored{}, fmt.Errorf("another `sandpit restore` is writing to %s", home)
	} else if err != nil {
		return Restored{}, err
	}
	release, err := lockUnusedHome(ctx, home) // before the long part, and again after it
	if err != nil {
		return Restored{}, err
	}
	defer func() { release() }()

	root, err := os.OpenRoot(string(home)) // so that the owner's links cannot lead root outside it
	if err != nil {
		return Restored{}, err
	}
	defer root.Close()
	defer func() { _ = root.RemoveAll(unpackDir) }() // after a failure, the next restore removes it
	summary, err := prepare(ctx, root, in, options)
	if err != nil {
		return Restored{}, err
	}
	release()
	if release, err = lockUnusedHome(ctx, home); err != nil {
		return Restored{}, err
	}
	if found := findOtherKeys(home); found != "" {
		return Restored{}, errUsed(home, found)
	}
	setAside, err := install(root)
	info, statErr := lock.Stat()
	return Restored{summary, setAside, statErr == nil && isRoots(info)}, err
}

// lockUnusedHome checks that home has no server data to lose, and keeps its servers from starting until release. release is never
// nil.
func lockUnusedHome(ctx context.Context, home state.Home) (release func(), err error) {
	var unlocks []func() error
	release = func() {
		for _, unlock := range unlocks {
			_ = unlock() // nothing was written to it
		}
	}
	defer func() {
		if err != nil {
			release()
		}
	}()
	if err := checkFormat(string(home)); err != nil {
		return release, err
	}
	servers, err := names(filepath.Join(string(home), serversDir))
	if err != nil {
		return release, err
	}
	for _, name := range servers {
		unlock, err := lockServer(home.Server(name), state.LockServer)
		if errors.Is(err, state.ErrLocked) {
			return release, fmt.Errorf("a server, or a backup of one, is running in %s\nStop it first, or set SANDPIT_HOME to a new directory", home)
		}
		if err != nil {
			return release, err
		}
		unlocks = append(unlocks, unlock)
	}
	if found := findState(ctx, home, servers); found != "" {
		return release, errUsed(home, found)
	}
	return release, nil
}

func errUsed(home state.Home, found string) error {
	return fmt.Errorf("%s already has %s, and a restore replaces nothing\n"+
		"Set SANDPIT_HOME to a new directory, or move this one away first: mv %[1]s %[1]s.old", home, found)
}

// findOtherKeys describes any keys in home that differ from the archive's. The archive's own may remain from a killed
// restore.
func findOtherKeys(home state.Home) string {
	isOther := func(name string) bool {
		present, err := state.ReadFile(filepath.Join(string(home), name))
		unpacked, unpackedErr := state.ReadFile(filepath.Join(string(home), unpackDir, name))
		return err != nil || unpackedErr != nil || !bytes.Equal(present, unpacked)
	}
	keys, err := accessKeys(home)
	if err != nil || slices.ContainsFunc(keys, func(key string) bool { return isOther(filepath.Join(keysDir, key)) }) {
		return "access keys"
	}
	if !missing(filepath.Join(string(home), authorityKey)) && isOther(authorityKey) {
		return "an " + authorityKey
	}
	return ""
}

// findState describes any data in home that may be valuable, or returns "". A server that was started but never used has
// none.
func findState(ctx context.Context, home state.Home, servers []string) string {
	for _, name := range servers {
		dir := home.Server(name)
		if holdsGuestFiles(dir) {
			return "a server's images"
		}
		if missing(filepath.Join(dir, recordsFile)) {
			continue
		}
		if r, err := readRecords(ctx, dir); err != nil || !r.isEmpty() {
			return "a server's records"
		}
	}
	for _, name := range []string{serversDir, keysDir} {
		if _, err := os.Readlink(filepath.Join(string(home), name)); err == nil {
			return "a link named " + name
		}
	}
	return ""
}

// prepare unpacks the archive into unpackDir as a complete state directory, and syncs it.
func prepare(ctx context.Context, home *os.Root, in io.Reader, options RestoreOptions) (Summary, error) {
	dir := filepath.Join(home.Name(), unpackDir)
	if err := home.RemoveAll(unpackDir); err != nil { // left by a killed restore
		return Summary{}, err
	}
	if err := home.Mkdir(unpackDir, 0o700); err != nil {
		return Summary{}, err
	}
	root, err := home.OpenRoot(unpackDir)
	if err != nil {
		return Summary{}, err
	}
	defer root.Close()
	u, err := unpack(interruptible{ctx, in.Read}, root)
	if err != nil {
		return Summary{}, err
	}
	if err := checkFormat(dir); err != nil {
		return Summary{}, err
	}
	for name, records := range u.records {
		if !options.KeepDeadlines {
			records.postpone(time.Now())
		}
		if err := records.storeIn(ctx, root, filepath.Join(serversDir, string(name))); err != nil {
			return Summary{}, err
		}
	}
	err = giveToOwner(home.Name(), func(uid, gid int) error {
		return fs.WalkDir(root.FS(), ".", func(name string, _ fs.DirEntry, err error) error {
			if err != nil || name == "." { // the owner stays out until all is done
				return err
			}
			return root.Lchown(name, uid, gid)
		})
	})
	if err != nil {
		return Summary{}, err
	}
	return u.summary, fsutil.SyncTree(dir)
}

// install moves the parts of unpackDir into home, and moves them back if one fails.
func install(root *os.Root) (setAside string, err error) {
	home, aside := root.Name(), time.Now().UTC().Format("before-restore-20060102T150405Z")
	type move struct{ from, to string }
	var moves []move
	// The servers come last, so that a server never finds its records without their keys.
	for _, name := range []string{formatFile, authorityKey, keysDir, serversDir} {
		from, taken := filepath.Join(unpackDir, name), !missing(filepath.Join(home, name))
		if missing(filepath.Join(home, from)) || name == formatFile && taken {
			continue
		}
		if taken {
			moves = append(moves, move{name, filepath.Join(aside, name)})
			setAside = filepath.Join(home, aside)
		}
		moves = append(moves, move{from, name})
	}
	if setAside != "" {
		if err := root.Mkdir(aside, 0o700); err != nil {
			return "", err
		}
		defer os.Remove(setAside) // only if it is empty
		if err := giveToOwner(home, func(uid, gid int) error { return root.Lchown(aside, uid, gid) }); err != nil {
			return "", err
		}
	}
	for i, m := range moves {
		if err := root.Rename(m.from, m.to); err != nil {
			for _, done := range slices.Backward(moves[:i]) {
				err = errors.Join(err, root.Rename(done.to, done.from))
			}
			return "", err
		}
	}
	return setAside, fsutil.Sync(home)
}
