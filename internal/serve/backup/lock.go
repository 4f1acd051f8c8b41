package backup

import (
	"errors"
	"os"
	"path/filepath"
)

// lockServer keeps a server from starting in dir. It fails with state.ErrLocked if one runs.
func lockServer(dir string, lock func(dir string) (func() error, error)) (unlock func() error, err error) {
	// The file is created here so that root does not own it. The lock works without it, as on a read-only file system.
	if file, err := os.OpenFile(filepath.Join(dir, lockFile), os.O_RDONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		if err := errors.Join(giveToOwner(dir, file.Chown), file.Close()); err != nil {
			return nil, err
		}
	}
	return lock(dir)
}
