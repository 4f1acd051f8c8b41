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

// ReadKey makes and locks no file. If there is none, the error matches [os.ErrNotExist].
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

// MakeKey returns the key in a file, which it first makes if there is none. The caller must
// have the directory to itself, and know that nothing needs a key that was there before.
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
