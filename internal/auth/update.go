package auth

import (
	"errors"
	"fmt"
	"slices"
)

// Rotate gives a key a new secret. It keeps its id, and so what it owns.
func (k *Keys) Rotate(nameOrID string) (SecretKey, error) {
	return k.update("RotateKey", nameOrID, func(key *SecretKey) error {
		key.Secret = newSecret()
		key.Rotations++
		return nil
	})
}

func (k *Keys) update(operation, nameOrID string, change func(*SecretKey) error) (SecretKey, error) {
	unlock, err := k.storage.Lock()
	if err != nil {
		return SecretKey{}, err
	}
	defer unlock()
	keys, listErr := k.List()
	i := slices.IndexFunc(keys, func(key Key) bool { return key.Name == nameOrID || key.ID == nameOrID })
	if i < 0 {
		return SecretKey{}, errors.Join(k.errNoKey(nameOrID), listErr)
	}
	key, err := k.find(keys[i].ID)
	if err == nil {
		err = change(&key)
	}
	if err != nil {
		return SecretKey{}, err
	}
	return key, k.write(operation, key)
}

func (k *Keys) errNoKey(nameOrID string) error {
	return fmt.Errorf("there is no key %q in %s\n`sandpit keys list` shows them", nameOrID, k.storage.Where(""))
}
