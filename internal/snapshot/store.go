// Package snapshot decides where images and snapshots lie on disk, and makes, links, moves and
// removes their directories. A backup only copies them. What is in a snapshot's files is the runtime's business.
//
// A [Store] has this layout, which is a stored format:
//
//	versions/NAME/disk       an image's root file system
//	versions/NAME/snapshot/  the snapshot that its MicroVMs start from
//	suspended/ID/            the snapshot of a suspended or newly forked MicroVM
//	suspended/ID.terminate   a request to terminate that could not be recorded
//	previous/ID/             under `dev`, the snapshot from which a running MicroVM was resumed
//	uploads/                 zips and images that are not finished
//
// `dev` also keeps images between its runs, in a [Cache].
package snapshot

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// The directories of a Store that hold users' data.
const (
	VersionsDir  = "versions"
	SuspendedDir = "suspended"
)

const markerSuffix = ".terminate"

// Store is the images and snapshots of one node. It is safe for concurrent use. Only Dir is required.
type Store struct {
	Dir string
	// Home has the cache, and takes what is set aside.
	Home state.Home
	// Durable makes files survive a power cut. Without it, Sync does nothing, and damage is found by the runtime's checksums.
	Durable bool
	// Temporary, unless nil, takes the snapshots of the MicroVMs that end with the process.
	Temporary *Store
	// CheckFiles quickly finds a file of a snapshot that is missing or incomplete.
	CheckFiles func(dir string) error
	// FreeDiskImage frees what a build keeps outside its disk file, such as a Docker image.
	FreeDiskImage func(disk string) error
}

// Version returns the files of an image's version, which need not exist.
func (s *Store) Version(name string) Image { return s.ImageAt(filepath.Join(s.Dir, VersionsDir, name)) }

// RemoveVersions removes every version. What it cannot remove, it leaves.
func (s *Store) RemoveVersions() {
	for _, dir := range fsutil.Subdirs(filepath.Join(s.Dir, VersionsDir)) {
		_ = s.ImageAt(dir).Remove()
	}
}

// NewImage returns an empty image, to be filled and then moved into place.
func (s *Store) NewImage() (Image, error) {
	if err := os.MkdirAll(s.uploadsDir(), 0o700); err != nil {
		return Image{}, err
	}
	dir, err := os.MkdirTemp(s.uploadsDir(), "build-")
	return s.ImageAt(dir), err
}

// NewUpload returns an empty file to receive a zip.
func (s *Store) NewUpload() (*os.File, error) {
	if err := os.MkdirAll(s.uploadsDir(), 0o700); err != nil {
		return nil, err
	}
	return os.CreateTemp(s.uploadsDir(), "")
}

// RemoveUnfinished removes all that came from NewImage and NewUpload, and has not been moved.
func (s *Store) RemoveUnfinished() error { return os.RemoveAll(s.uploadsDir()) }

func (s *Store) uploadsDir() string { return filepath.Join(s.Dir, "uploads") }

// Suspended returns a MicroVM's own snapshot, which need not exist.
func (s *Store) Suspended(id string) Snapshot { return s.SnapshotAt(s.suspendedPath(id)) }

func (s *Store) suspendedPath(name string) string { return filepath.Join(s.Dir, SuspendedDir, name) }

// ListSuspended returns the ids of the MicroVMs that have a snapshot, and of those that have a marker.
func (s *Store) ListSuspended() (snapshots, marked []string, err error) {
	// Made now, since a full disk would have no room for it when a marker is needed.
	err = os.MkdirAll(s.suspendedPath(""), 0o700)
	entries, readErr := os.ReadDir(s.suspendedPath(""))
	for _, entry := range entries {
		switch id, isMarker := strings.CutSuffix(entry.Name(), markerSuffix); {
		case isMarker:
			marked = append(marked, id)
		case id != "lost+found": // the directory may be a file system of its own
			snapshots = append(snapshots, id)
		}
	}
	return snapshots, marked, errors.Join(err, readErr)
}

// SetAside moves the snapshots of these MicroVMs out of the store, and returns where they are.
func (s *Store) SetAside(ids ...string) (string, error) {
	var paths []string
	for _, id := range ids {
		paths = append(paths, s.suspendedPath(id))
	}
	return s.Home.SetAside(paths...)
}

// MarkTerminated notes a request to terminate a MicroVM. It works on a full disk, since an empty file takes no block.
func (s *Store) MarkTerminated(id string) error {
	if err := os.WriteFile(s.suspendedPath(id+markerSuffix), nil, 0o600); err != nil {
		return err
	}
	return fsutil.Sync(s.suspendedPath(""))
}

// HasMarker reports whether MarkTerminated has been called, by any process.
func (s *Store) HasMarker(id string) bool {
	_, err := os.Stat(s.suspendedPath(id + markerSuffix))
	return err == nil
}

// RemoveMarker succeeds if there is none.
func (s *Store) RemoveMarker(id string) error {
	return os.RemoveAll(s.suspendedPath(id + markerSuffix))
}

// directory is what an Image and a Snapshot have in common.
type directory struct {
	Dir   string
	store *Store
}

// Create makes the directory, if there is none.
func (d directory) Create() error { return os.MkdirAll(d.Dir, 0o700) }

// Sync must succeed before a record may point to its files.
func (d directory) Sync() error {
	if !d.store.Durable {
		return nil
	}
	return fsutil.SyncTree(d.Dir)
}

func (d directory) Exists() bool {
	_, err := os.Lstat(d.Dir)
	return err == nil
}
