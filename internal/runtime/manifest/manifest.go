//go:build linux

// Package manifest describes a snapshot, so that damage to it is found before a restore.
package manifest

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

const manifestFile = "snapshot.json"

// Manifest has a runtime's own config of the guest, and its files' checksums. Its
// JSON is a stored format, so Config keeps the key "makeup".
type Manifest[C any] struct {
	Config C                          `json:"makeup"`
	Files  map[string]fsutil.Checksum `json:"files"`
}

// Bytes is the size of the snapshot's files.
func (m Manifest[C]) Bytes() (bytes int64) {
	for _, file := range m.Files {
		bytes += file.Bytes
	}
	return bytes
}

// envelope holds a manifest with its hash, so that damage to the manifest itself is found.
type envelope struct {
	SHA256   string          `json:"sha256"`
	Manifest json.RawMessage `json:"manifest"`
}

func digest(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// Write describes the named files of dir.
func Write[C any](checksums *fsutil.Checksums, dir string, names []string, config C) (err error) {
	m := Manifest[C]{Config: config, Files: map[string]fsutil.Checksum{}}
	for _, name := range names {
		if m.Files[name], err = checksums.Of(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	data, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return WriteJSON(filepath.Join(dir, manifestFile), envelope{digest(data), data})
}

// errChanged is matched by a file that was read, and is not what it was.
var errChanged = errors.New("has changed")

// Read fails with [runtime.ErrDamaged] only if the manifest was read, and has changed.
func Read[C any](dir string) (m Manifest[C], err error) {
	var s envelope
	path := filepath.Join(dir, manifestFile)
	err = ReadJSON(path, &s)
	if err != nil && !errors.Is(err, errChanged) {
		return m, err
	}
	if err != nil || digest(s.Manifest) != s.SHA256 || json.Unmarshal(s.Manifest, &m) != nil {
		return m, damaged(path)
	}
	return m, nil
}

// Verify checks the image's disk and the files of dir. It fails with
// [runtime.ErrDamaged] only if one of those files has changed, and nothing else is wrong. A file that others have
// too, such as an image's layer, is treated as the disk is: one copy from a backup can repair them all.
func (m Manifest[C]) Verify(checksums *fsutil.Checksums, dir, disk string, diskChecksum fsutil.Checksum) (damage error) {
	if err := Check(checksums, disk, diskChecksum); err != nil {
		return err
	}
	for name, want := range m.Files {
		path := filepath.Join(dir, name)
		if err := Check(checksums, path, want); errors.Is(err, errChanged) && !hasOtherLinks(path) {
			damage = damaged(path)
		} else if err != nil {
			return err
		}
	}
	return damage
}

func hasOtherLinks(path string) bool {
	var stat syscall.Stat_t
	return syscall.Stat(path, &stat) != nil || stat.Nlink > 1
}

// Check fails, with the next step, for a file that is missing, empty, unreadable or changed.
func Check(checksums *fsutil.Checksums, path string, want fsutil.Checksum) error {
	switch got, err := checksums.Expect(path, want); {
	case err != nil:
		return WithRestoreHint(err)
	case got == want:
		return nil
	case got.Bytes == 0:
		return WithRestoreHint(fmt.Errorf("%s is empty", path))
	case got.Bytes < want.Bytes: // as while it is being copied back
		return WithRestoreHint(fmt.Errorf("%s is incomplete", path))
	default:
		return WithRestoreHint(fmt.Errorf("%s %w", path, errChanged))
	}
}

// WithRestoreHint adds advice to restore the file that an error names.
func WithRestoreHint(err error) error {
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOMEM) {
		return err // the file is not at fault
	}
	return fmt.Errorf("%w\nRestore that file", err)
}

func damaged(path string) error { return fmt.Errorf("%w: %s has changed", runtime.ErrDamaged, path) }

// WriteJSON writes a private file.
func WriteJSON(path string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}

// ReadJSON reads what WriteJSON wrote. An error names the file and the next step.
func ReadJSON(path string, value any) error {
	switch data, err := os.ReadFile(path); {
	case err != nil:
		return WithRestoreHint(err)
	case len(data) == 0:
		return WithRestoreHint(fmt.Errorf("%s is empty", path))
	case json.Unmarshal(data, value) != nil:
		return WithRestoreHint(fmt.Errorf("%s %w", path, errChanged))
	}
	return nil
}

// CheckSizes quickly finds a file of a snapshot that is missing or incomplete.
func CheckSizes(dir string) error {
	if err := fsutil.CheckFile(filepath.Join(dir, manifestFile), 1); err != nil {
		return err
	}
	m, err := Read[struct{}](dir)
	if err != nil {
		return err
	}
	for name, checksum := range m.Files {
		if err := fsutil.CheckFile(filepath.Join(dir, name), checksum.Bytes); err != nil {
			return err
		}
	}
	return nil
}
