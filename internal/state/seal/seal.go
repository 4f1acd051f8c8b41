// Package seal keeps a server's own secret keys, and encrypts small values under one.
package seal

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// Key is 256 random bits.
type Key [32]byte

// derive returns a separate subkey for each use.
func (k Key) derive(use string) []byte {
	derived, _ := hkdf.Expand(sha256.New, k[:], use, len(k)) // fails only for a great length
	return derived
}

func (k Key) aead() cipher.AEAD {
	block, _ := aes.NewCipher(k.derive("seal")) // fails only for a key of another size
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

// Seal encrypts a value. Open needs the same context.
func (k Key) Seal(value []byte, context string) []byte {
	return k.aead().Seal(nil, nil, value, []byte(context))
}

// Open fails if the value was changed, or sealed under another key or context.
func (k Key) Open(sealed []byte, context string) ([]byte, error) {
	return k.aead().Open(nil, nil, sealed, []byte(context))
}

// Fingerprint is a keyed hash of value. Without the key, it cannot be used to test guesses.
func (k Key) Fingerprint(value []byte) string {
	mac := hmac.New(sha256.New, k.derive("fingerprint"))
	mac.Write(value)
	return hex.EncodeToString(mac.Sum(nil))
}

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
