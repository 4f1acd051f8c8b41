package state

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"github.com/gofrs/flock"
)

// lockTimeout is far longer than a process that is not stuck holds a lock from [Lock].
const lockTimeout = 10 * time.Second

// ErrLocked is matched by the error of a lock that another process holds.
var ErrLocked = errors.New("another sandpit holds its lock")

// LockFile returns the lock of a file, which is made when it is first taken. A FIFO in its place does not block.
func LockFile(path string) *flock.Flock {
	return flock.New(path, flock.SetFlag(os.O_CREATE|os.O_RDONLY|syscall.O_NONBLOCK))
}

// Lock takes a file lock that processes hold only briefly. If the file cannot be opened or created, it locks the directory
// instead, as every other process then does too.
func Lock(ctx context.Context, path string) (*flock.Flock, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, lockTimeout,
		fmt.Errorf("%s: %w, and has for %s\nEnd that process, which `fuser %[1]s` names", path, ErrLocked, lockTimeout))
	defer cancel()
	const interval = 10 * time.Millisecond
	lock := LockFile(path)
	_, err := lock.TryLockContext(ctx, interval)
	if err != nil && ctx.Err() == nil {
		lock = flock.New(filepath.Dir(path), flock.SetFlag(os.O_RDONLY))
		_, err = lock.TryLockContext(ctx, interval)
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return lock, err
}

// LockServer takes the exclusive lock of a server's directory, or fails with [ErrLocked]. It locks the directory itself, so
// that deleting a file cannot let a second server in. It also locks the file "lock", because the first release checks only
// that.
func LockServer(dir string) (unlock func() error, err error) {
	return lockServer(dir, (*flock.Flock).TryLock)
}

// RLockServer is [LockServer] with a shared lock, for readers.
func RLockServer(dir string) (unlock func() error, err error) {
	return lockServer(dir, (*flock.Flock).TryRLock)
}

func lockServer(dir string, try func(*flock.Flock) (bool, error)) (unlock func() error, err error) {
	file := LockFile(filepath.Join(dir, "lock"))
	whole := flock.New(dir, flock.SetFlag(os.O_RDONLY))
	if runtime.GOOS == "windows" { // it cannot lock a directory, but an open file cannot be deleted there
		whole = file
	}
	unlock = func() error { return errors.Join(file.Close(), whole.Close()) }
	gotWhole, wholeErr := try(whole)
	if wholeErr == nil && !gotWhole {
		return nil, ErrLocked
	}
	gotFile, fileErr := try(file)
	switch {
	case fileErr == nil && !gotFile:
		return nil, errors.Join(ErrLocked, unlock())
	case !gotWhole && !gotFile:
		return nil, fileErr
	}
	return unlock, nil
}
