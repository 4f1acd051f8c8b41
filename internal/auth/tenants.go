package auth

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
)

// Quota bounds what a confined key holds. A zero field is no bound. Its JSON is a stored format.
type Quota struct {
	// MicroVMs counts suspended ones too, and Saves each version of a saved image.
	MicroVMs int `json:"microvms,omitempty"`
	Saves    int `json:"saves,omitempty"`
	// MemoryMiB is the sum of the memory limits of the MicroVMs that are not suspended.
	MemoryMiB int `json:"memoryMiB,omitempty"`
	DiskMiB   int `json:"diskMiB,omitempty"`
	// LaunchesPerMinute counts forks too.
	LaunchesPerMinute int `json:"launchesPerMinute,omitempty"`
}

var errNegativeQuota = errors.New("a quota cannot be negative; give 0 for no limit")

func (q Quota) check() error {
	if min(q.MicroVMs, q.Saves, q.MemoryMiB, q.DiskMiB, q.LaunchesPerMinute) < 0 {
		return errNegativeQuota
	}
	return nil
}

// CreateConfined is Create for a tenant.
func (k *Keys) CreateConfined(name string, images []string, quota Quota) (SecretKey, error) {
	if err := quota.check(); err != nil {
		return SecretKey{}, err
	}
	return k.create(Key{Name: name, Images: images, Confined: true, Quota: quota})
}

// QuotaOf returns the present quota of a key, which is none if it has been revoked.
func (k *Keys) QuotaOf(id string) (Quota, error) {
	key, err := k.find(id)
	if errors.Is(err, fs.ErrNotExist) {
		return Quota{}, nil
	}
	return key.Quota, err
}

// SetQuota changes the quota of a confined key.
func (k *Keys) SetQuota(nameOrID string, change func(*Quota)) (Key, error) {
	key, err := k.update("UpdateKey", nameOrID, func(key *SecretKey) error {
		if !key.Confined {
			return fmt.Errorf("the key %s is not confined, so it has no quotas\nMake one with `sandpit keys create NAME --confined`", key.Name)
		}
		change(&key.Quota)
		return key.Quota.check()
	})
	return key.Key, err
}

// Tag is a short form of the key's id, which ends the names of a confined key's saves.
func (k Key) Tag() string { return strings.ToLower(strings.TrimPrefix(k.ID, idPrefix)) }
