package node

import (
	"path/filepath"

	"github.com/sandpit/sandpit/internal/runtime/manifest"
)

// checkSnapshot leaves the checksums to the restore, since they take time.
func checkSnapshot(dir string) error {
	if err := checkFile(filepath.Join(dir, "snapshot.json"), 1); err != nil {
		return err
	}
	m, err := manifest.Read[struct{}](dir)
	if err != nil {
		return err
	}
	for name, checksum := range m.Files {
		if err := checkFile(filepath.Join(dir, name), checksum.Bytes); err != nil {
			return err
		}
	}
	return nil
}
