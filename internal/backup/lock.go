package backup

import (
	"errors"
	"os"
	"path/filepath"
)

type lockKind int

const (
	shared lockKind = iota
	exclusive
)

var errLocked = errors.New("another process holds the lock")

// lockServer keeps a server from starting in dir until the file is closed. It fails with errLocked if one runs.
func lockServer(dir string, kind lockKind) (*os.File, error) {
	path := filepath.Join(dir, lockFile)
	file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		err = giveToOwner(dir, file.Chown)
	} else {
		file, err = os.Open(path)
	}
	if err == nil {
		err = tryLock(file, kind)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}
