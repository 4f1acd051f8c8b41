package auth

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"strings"
)

// E2BKeyPrefix begins a key in E2B's form. Only hexadecimal digits may follow it, or some of its SDKs refuse the key.
const E2BKeyPrefix = "e2b_"

const e2bSecretBytes = 20

// E2BKey is the key as a bearer string: its id, and a hash of its secret. So nothing more is stored, and it does not reveal the secret.
func (key SecretKey) E2BKey() string {
	mac := hmac.New(sha256.New, []byte("sandpit e2b "+key.Secret))
	mac.Write([]byte(key.ID))
	return E2BKeyPrefix + hex.EncodeToString([]byte(strings.TrimPrefix(key.ID, idPrefix))) + hex.EncodeToString(mac.Sum(nil)[:e2bSecretBytes])
}

// ByE2BKey is the reverse of [SecretKey.E2BKey]. It fails with [ErrWrongKey] for any other text.
func (k *Keys) ByE2BKey(given string) (Key, error) {
	decoded, _ := hex.DecodeString(strings.TrimPrefix(given, E2BKeyPrefix)) // the comparison below refuses what is malformed
	key, err := k.find(idPrefix + string(decoded[:max(len(decoded)-e2bSecretBytes, 0)]))
	if errors.Is(err, fs.ErrNotExist) || err == nil && !hmac.Equal([]byte(given), []byte(key.E2BKey())) {
		err = ErrWrongKey
	}
	if err != nil {
		return Key{}, err
	}
	return key.Key, nil
}

// Get returns a key as it is now. It fails with [ErrWrongKey] if there is none.
func (k *Keys) Get(id string) (Key, error) {
	key, err := k.find(id)
	if errors.Is(err, fs.ErrNotExist) {
		err = ErrWrongKey
	}
	return key.Key, err
}
