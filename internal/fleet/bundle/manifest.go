// Package bundle moves images and snapshots between workers, through a bucket.
//
// A bundle is a [Manifest] of files, each cut into chunks that are named by their SHA-256. A worker has no credentials for the
// bucket: a [Store] gives it presigned URLs. Manifests and chunks come from other workers, so nothing in them is trusted.
package bundle

import (
	"context"
	"crypto/sha256"
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/sandpit/sandpit/internal/util/fault"
)

// Store keeps bundles. Its refusals are of type [*fault.Error].
type Store interface {
	// Begin makes a new bundle, and says which of its chunks must be uploaded.
	Begin(ctx context.Context, manifest Manifest) (Upload, error)
	// Commit checks that they have been. A repeat is safe.
	Commit(ctx context.Context, id string) error
	// Open fails with [fault.NotFound] unless the bundle is committed.
	Open(ctx context.Context, id string) (Download, error)
}

// Upload is a bundle that has been begun.
type Upload struct {
	ID string `json:"id"`
	// Puts has a request for each chunk that the bucket lacks, by its SHA-256.
	Puts map[string]Request `json:"puts,omitempty"`
}

// Download is a committed bundle.
type Download struct {
	Manifest Manifest `json:"manifest"`
	// Gets has a request for each chunk, by its SHA-256.
	Gets map[string]Request `json:"gets,omitempty"`
}

// Request is presigned, and so a secret.
type Request struct {
	URL    string            `json:"url"`
	Header map[string]string `json:"header,omitempty"`
}

// Manifest lists the files of a bundle. Its JSON is a stored format.
type Manifest struct {
	Files []File `json:"files"`
}

// File is named "disk", "snapshot/NAME" or "programs/ID/NAME".
type File struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
	// Chunks are in order. Where there is none, the file has zeros.
	Chunks []Chunk `json:"chunks,omitempty"`
}

// Chunk holds up to [ChunkSpan] bytes of a file, less their zeros.
type Chunk struct {
	Offset int64 `json:"offset"`
	// Bytes and SHA256 are those of the object in the bucket.
	Bytes  int64  `json:"bytes"`
	SHA256 string `json:"sha256"`
}

const (
	// DiskName is that of an image's root file system.
	DiskName    = "disk"
	snapshotDir = "snapshot"
	programsDir = "programs"
	// hostProgram is the only file of a bundle that is ever made executable.
	hostProgram = "sandpit-runsc"

	maxFiles, maxChunks, maxFileSize = 1024, 8192, 1 << 40
)

var (
	validName   = regexp.MustCompile(`^(disk|(snapshot|programs/[0-9a-f]{1,64})/[a-z0-9][a-z0-9._-]{0,99})$`)
	validSHA256 = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

// InSnapshot reports whether the file is one of the snapshot's.
func (f File) InSnapshot() bool { return path.Dir(f.Name) == snapshotDir }

func (f File) inPrograms() bool { return strings.HasPrefix(f.Name, programsDir+"/") }

// IsExecutable reports whether a host would run the file, outside any guest.
func (f File) IsExecutable() bool { return f.inPrograms() && path.Base(f.Name) == hostProgram }

// StoredBytes is about the file's size, less its zeros.
func (f File) StoredBytes() (bytes int64) {
	for _, chunk := range f.Chunks {
		bytes += chunk.Bytes
	}
	return bytes
}

// Digest identifies the file's content, whatever its name and wherever its holes are. It is a stored format.
func (f File) Digest() string {
	hash := sha256.New()
	fmt.Fprintln(hash, f.Size)
	for _, chunk := range f.Chunks {
		fmt.Fprintln(hash, chunk.Offset, chunk.Bytes, chunk.SHA256)
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}

// Check fails with [fault.Invalid] for a manifest that is not safe to act on.
func (m Manifest) Check() error {
	if len(m.Files) == 0 || len(m.Files) > maxFiles {
		return fault.Invalid.Errorf("A bundle must have 1 to %d files, and this has %d.", maxFiles, len(m.Files))
	}
	names, sizes := map[string]bool{}, map[string]int64{}
	var programs string
	var chunks int
	for _, file := range m.Files {
		if !validName.MatchString(file.Name) || names[file.Name] {
			return fault.Invalid.Errorf("A bundle's file has the name %.120q, which is not allowed or is repeated.", file.Name)
		}
		names[file.Name] = true
		if file.inPrograms() {
			if programs != "" && programs != path.Dir(file.Name) {
				return fault.Invalid.Errorf("A bundle has the programs of more than one release.")
			}
			programs = path.Dir(file.Name)
		}
		if chunks += len(file.Chunks); chunks > maxChunks || file.Size < 0 || file.Size > maxFileSize {
			return fault.Invalid.Errorf("A bundle may hold %d GiB, and %s does not fit.", maxChunks*ChunkSpan>>30, file.Name)
		}
		if !file.hasValidChunks(sizes) {
			return fault.Invalid.Errorf("The chunks of a bundle's %s do not describe a file.", file.Name)
		}
	}
	return nil
}

// hasValidChunks adds to sizes, so that one SHA-256 cannot have two.
func (f File) hasValidChunks(sizes map[string]int64) bool {
	var next int64
	for _, c := range f.Chunks {
		isPlaced := c.Offset >= next && c.Offset < f.Size && c.Offset%ChunkSpan == 0
		if !isPlaced || c.Bytes <= 0 || c.Bytes > maxChunkBytes || !validSHA256.MatchString(c.SHA256) {
			return false
		}
		if known, seen := sizes[c.SHA256]; seen && known != c.Bytes {
			return false
		}
		sizes[c.SHA256], next = c.Bytes, c.Offset+ChunkSpan
	}
	return true
}
