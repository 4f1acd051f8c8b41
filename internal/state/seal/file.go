package seal

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// NewKey returns a random key.
func NewKey() (key Key) {
	rand.Read(key[:])
	return key
}

// ReadKey reads a key, and creates or locks nothing. For a missing file, the error matches [os.ErrNotExist].
func ReadKey(path string) (Key, error) {
	data, err := state.ReadFile(path)
	if err == nil && len(data) != len(Key{}) {
		err = fmt.Errorf("%s has %d bytes, and a key has %d", path, len(data), len(Key{}))
	}
	if err != nil {
		return Key{}, err
	}
	return Key(data), nil
}

// MakeKey reads a key, and first creates it if the file is missing. The caller must hold the directory's lock, and must have
// checked that nothing needs an earlier key.
func MakeKey(path string) (Key, error) {
	key, err := ReadKey(path)
	if !errors.Is(err, os.ErrNotExist) {
		return key, err
	}
	key = NewKey()
	if err := state.WriteFile(path, key[:]); err != nil {
		return Key{}, err
	}
	return key, fsutil.Sync(filepath.Dir(path))
}
