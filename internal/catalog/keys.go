package catalog

import (
	"encoding/json"
	"slices"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/state/seal"
)

// This file is what a server must know of stored images before it opens the catalog.

const (
	// ImageKind and ConnectorKind name their records in the store.
	ImageKind, ConnectorKind = "image", "connector"
	// KeyFile is the key of the versions' additions, in the snapshot store's directory.
	KeyFile = "secrets.key"
)

// DirName is the name of a version's directory in the snapshot store.
func (i Image) DirName(version string) string { return i.ID + "-" + version }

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
