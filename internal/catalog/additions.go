package catalog

import (
	"encoding/json"
	"fmt"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/seal"
)

// Additions may hold secrets, so they are stored sealed, and no reply has them.
type Additions = wire.Additions

func (c *Catalog) keyFile() string { return filepath.Join(filepath.Dir(c.options.Dir), "secrets.key") }

func (c *Catalog) key() (seal.Key, error) { return seal.LoadKey(c.keyFile()) }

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
			image.Name, version.Name, filepath.Base(c.keyFile()))
	}
	return additions, nil
}

// productOf returns a built version's product, with its additions.
func (c *Catalog) productOf(image Image, version Version) (Product, error) {
	product := *version.Product
	additions, err := c.additionsOf(image, version)
	if err == nil && version.Sealed != nil {
		product.Image.Egress = additions.Egress
	}
	return product, err
}
