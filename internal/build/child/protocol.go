//go:build linux

// Package child is the builder's process: BuildKit's solver, for one job.
//
// The parent writes a [Job] to its standard input and keeps that open; when
// it closes, the child exits. The child answers with [Event] values on its
// standard output. Both are JSON. Descriptor 3 is a BuildKit session, over
// which the parent serves the files, the logins and the secrets.
package child

import (
	"net/url"
	"time"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/sandpit/sandpit/internal/build/buildspec"
	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/util/dockerhost"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// Name is the child's first argument.
const Name = "sandpit-builder"

const sessionFD = 3

// A Job is what the child is to do. Its paths are absolute.
type Job struct {
	Dir string
	// Build is nil for the job of removing the cache.
	Build *Build
	// CleanUpSince, unless zero, is the start time of a Build that has been stopped. The job is then to remove what that left unfinished.
	CleanUpSince time.Time
}

// A Build is the child's part of a build request.
type Build struct {
	Runsc string
	Disk  string
	// Index, unless empty, is where to describe the disk if it has layers that a later one could share.
	Index string
	// Draft and DraftIndex, unless empty, are a copy of an earlier disk, which the build may use up, and its index.
	Draft, DraftIndex string
	CacheBudget       int64
	CacheWait         time.Duration
	// StepDiskBytes is how much one step may write. Zero means no limit.
	StepDiskBytes int64
	// Mirror is nil when there is none.
	Mirror *url.URL
	// Registries are those that the operator has named, as host:port.
	Registries []string
	Fresh      bool
	Network    egress.Access
	// Spec arrives without its secrets, which the session serves.
	Spec buildspec.Spec
	// LocalEngine, unless nil, is asked for each base before any registry.
	LocalEngine *dockerhost.Engine
	// SessionID and SessionHeaders identify the session.
	SessionID      string
	SessionHeaders map[string][]string
}

// An Event is a line of progress or, last of all, the outcome. Its text is
// free of control characters, other than the newlines of a failure.
type Event struct {
	Progress string   `json:",omitempty"`
	Outcome  *Outcome `json:",omitempty"`
}

// An Outcome is how a job ended.
type Outcome struct {
	// Failure is a message for the user. It is empty after a success.
	Failure string
	// MountErrno is set when the host granted namespaces but refused their use.
	MountErrno uintptr
	Result
}

// A Result is what a build has made.
type Result struct {
	Config v1.ImageConfig
	Disk   fsutil.Checksum
}
