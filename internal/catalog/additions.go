package catalog

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"sync"

	"github.com/sandpit/sandpit/internal/build/buildspec"
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/monitor/observability"
	"github.com/sandpit/sandpit/internal/state/seal"
)

// Additions are the settings of a sandbox that AWS's images do not have. They may hold secrets, so they are
// stored sealed, and no reply has them. Their JSON is a stored format, in which every zero field must be omitted.
type Additions struct {
	Egress        rules.Rules            `json:"egress,omitzero"`
	Observability observability.Settings `json:"observability,omitzero"`
	Build         buildspec.Spec         `json:"build,omitzero"`
	Setuid        bool                   `json:"setuid,omitempty"`
}

// keyCache holds the key once it has been read or made, so that the file is not needed again.
type keyCache struct {
	mu  sync.Mutex
	key *seal.Key
}

func (c *Catalog) keyFile() string { return filepath.Join(c.options.Snapshots.Dir, KeyFile) }

// loadKey fails only if the stored images need the key. Otherwise its first use may make it.
func (c *Catalog) loadKey(images []Image) error {
	key, err := seal.ReadKey(c.keyFile())
	if err == nil {
		c.secrets.key = &key
	} else if NeedKey(images) {
		return err
	}
	return nil
}

func (c *Catalog) key() (seal.Key, error) {
	c.secrets.mu.Lock()
	defer c.secrets.mu.Unlock()
	if c.secrets.key == nil {
		key, err := seal.MakeKey(c.keyFile())
		if err != nil {
			return key, err
		}
		c.secrets.key = &key
	}
	return *c.secrets.key, nil
}

// seal returns nil if there is nothing to keep, so that such a version needs no key.
func (c *Catalog) seal(image Image, additions Additions) ([]byte, error) {
	plain, err := json.Marshal(additions)
	if err != nil || string(plain) == "{}" {
		return nil, err
	}
	key, err := c.key()
	if err != nil {
		return nil, err
	}
	return key.Seal(plain, image.ID), nil
}

// additionsOf opens a version's additions. If it fails, the version must not run.
func (c *Catalog) additionsOf(image Image, version Version) (additions Additions, err error) {
	if version.Sealed == nil {
		return additions, nil
	}
	key, err := c.key()
	if err != nil {
		return additions, err
	}
	plain, err := key.Open(version.Sealed, image.ID)
	if err != nil || json.Unmarshal(plain, &additions) != nil {
		return Additions{}, fmt.Errorf("the egress and observability settings of %s version %s cannot be read with the server's %s; restore that file, or deploy again",
			image.Name, version.Name, KeyFile)
	}
	return additions, nil
}

// resultOf returns the result of a version's build, with its files and its egress rules.
func (c *Catalog) resultOf(image Image, version Version) (BuildResult, error) {
	result := version.Result.In(c.filesOf(image, version.Name))
	additions, err := c.additionsOf(image, version)
	if err == nil && version.Sealed != nil {
		result.Image.Egress = additions.Egress
	}
	return result, err
}

// KeyFile is the key of the versions' additions, in the snapshot store's directory.
const KeyFile = "secrets.key"

// NeedKey reports whether any version has additions.
func NeedKey(images []Image) bool {
	return anyVersion(images, func(_ Image, v Version) bool { return v.Sealed != nil })
}

// OpenWith reports whether a key opens any version's additions. It need not
// open all, since the first release made a new key whenever it found none.
func OpenWith(images []Image, key seal.Key) bool {
	return anyVersion(images, func(image Image, v Version) bool {
		_, err := key.Open(v.Sealed, image.ID)
		return err == nil
	})
}

func anyVersion(images []Image, matches func(Image, Version) bool) bool {
	return slices.ContainsFunc(images, func(image Image) bool {
		return slices.ContainsFunc(image.Versions, func(v Version) bool { return matches(image, v) })
	})
}

// Rekey gives up additions whose key is lost. The version becomes inactive
// and, if it had egress rules or may have had, can reach nothing.
func (v *Version) Rekey(image Image, key seal.Key) {
	if v.Sealed == nil {
		return
	}
	restricted := v.Result == nil || v.Result.Image.HasEgress
	plain, _ := json.Marshal(Additions{Egress: rules.Rules{Restricted: restricted}}) // a plain struct
	v.Sealed, v.Status, v.Fingerprint = key.Seal(plain, image.ID), Inactive, ""
}
