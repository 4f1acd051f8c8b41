package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/durable"
	"github.com/sandpit/sandpit/internal/state"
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

// Restore puts all of an archive into home, or nothing. It refuses a home that has keys, or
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
	if err := tryLock(lock, exclusive); errors.Is(err, errLocked) {
		return Restored{}, fmt.Errorf("another `sandpit restore` is writing to %s", home)
	} else if err != nil {
		return Restored{}, err
	}
	release, err := claim(ctx, home) // before the long part, and again after it
	if err != nil {
		return Restored{}, err
	}
	defer func() { release() }()

	dir := filepath.Join(string(home), unpackDir)
	defer os.RemoveAll(dir)
	summary, err := prepare(ctx, dir, in, options)
	if err != nil {
		return Restored{}, err
	}
	release()
	if release, err = claim(ctx, home); err != nil {
		return Restored{}, err
	}
	setAside, err := install(dir, string(home))
	info, statErr := lock.Stat()
	return Restored{summary, setAside, statErr == nil && isRoots(info)}, err
}

// claim makes sure that home has nothing to lose, and keeps its servers from starting until release, which is never nil.
func claim(ctx context.Context, home state.Home) (release func(), err error) {
	var locks []*os.File
	release = func() {
		for _, lock := range locks {
			lock.Close()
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
		lock, err := lockServer(home.Server(name), exclusive)
		if errors.Is(err, errLocked) {
			return release, fmt.Errorf("a server, or a backup of one, is running in %s\nStop it first, or set SANDPIT_HOME to a new directory", home)
		}
		if err != nil {
			return release, err
		}
		locks = append(locks, lock)
	}
	if found := findState(ctx, home, servers); found != "" {
		return release, fmt.Errorf("%s already has %s, and a restore replaces nothing\n"+
			"Set SANDPIT_HOME to a new directory, or move this one away first: mv %[1]s %[1]s.old", home, found)
	}
	return release, nil
}

// findState names something in home that is, or may be, of value. A server that was only started has left nothing such.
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
	if keys, err := accessKeys(home); err != nil || len(keys) > 0 {
		return "access keys"
	}
	if !missing(filepath.Join(string(home), authorityKey)) {
		return "an " + authorityKey
	}
	for _, name := range []string{serversDir, keysDir} {
		if _, err := os.Readlink(filepath.Join(string(home), name)); err == nil {
			return "a link named " + name
		}
	}
	return ""
}

// prepare makes dir a whole state directory, safely on disk.
func prepare(ctx context.Context, dir string, in io.Reader, options RestoreOptions) (Summary, error) {
	if err := os.RemoveAll(dir); err != nil { // a killed restore's
		return Summary{}, err
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return Summary{}, err
	}
	root, err := os.OpenRoot(dir)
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
		if err := records.store(ctx, state.Home(dir).Server(string(name))); err != nil {
			return Summary{}, err
		}
	}
	err = giveToOwner(filepath.Dir(dir), func(uid, gid int) error {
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
	return u.summary, durable.SyncTree(dir)
}

// install moves the parts of dir into home, and moves them back if one fails.
func install(dir, home string) (setAside string, err error) {
	aside := filepath.Join(home, time.Now().UTC().Format("before-restore-20060102T150405Z"))
	type move struct{ from, to string }
	var moves []move
	// The servers come last, so that none ever finds its records without their keys.
	for _, name := range []string{formatFile, authorityKey, keysDir, serversDir} {
		from, to := filepath.Join(dir, name), filepath.Join(home, name)
		if missing(from) || name == formatFile && !missing(to) {
			continue
		}
		if !missing(to) {
			moves = append(moves, move{to, filepath.Join(aside, name)})
			setAside = aside
		}
		moves = append(moves, move{from, to})
	}
	if setAside != "" {
		if err := os.Mkdir(aside, 0o700); err != nil {
			return "", err
		}
		defer os.Remove(aside) // only if it is empty
		if err := giveToOwner(home, func(uid, gid int) error { return os.Lchown(aside, uid, gid) }); err != nil {
			return "", err
		}
	}
	for i, m := range moves {
		if err := os.Rename(m.from, m.to); err != nil {
			for _, done := range slices.Backward(moves[:i]) {
				err = errors.Join(err, os.Rename(done.to, done.from))
			}
			return "", err
		}
	}
	return setAside, durable.Sync(home)
}
