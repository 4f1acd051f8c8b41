// Package build turns a Dockerfile and its context into a root file system
// and the command that starts the app.
//
// BuildKit does the work in a short-lived child of this program, which has its own mount and PID namespaces: however a build ends,
// the host's kernel removes its processes and mounts. The parent keeps what needs the user's own identity, the context files and the
// registry logins, and serves them to the child. The Dockerfile, its bases and its steps are not trusted.
//
// A [DockerBuilder] serves the same files and logins to a Docker engine instead.
package build

import (
	"path"
	"slices"
	"syscall"
	"time"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/sandpit/sandpit/internal/artifact"
	"github.com/sandpit/sandpit/internal/build/buildspec"
	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/runtime"
)

// DefaultCacheBudget is 10 GiB.
const DefaultCacheBudget = 10 << 30

// DefaultCacheWait outlasts most builds whose steps are cached.
const DefaultCacheWait = 10 * time.Second

// A Builder builds images. Any number of goroutines and processes may use
// the same Dir, whose cache serves one build at a time.
type Builder struct {
	// Dir holds the build cache. It is created when missing.
	Dir string
	// Runsc is the path of sandpit-runsc, which runs the RUN steps.
	Runsc string
	// CacheBudget is how many bytes of layers, contexts and cache mounts are kept after a build. Zero means [DefaultCacheBudget].
	CacheBudget int64
	// CacheWait is how long a build waits for another to release the cache, before it
	// goes on with a temporary one. Zero means [DefaultCacheWait].
	CacheWait time.Duration
	// LocalImages lets FROM name the images of the local Docker engine, which then
	// come before the registries'. Leave it off where others write the Dockerfiles.
	LocalImages bool
}

// A Request describes one build.
type Request struct {
	// Files is the build context, with the Dockerfile at its top. The build
	// sees no other file.
	Files *artifact.Files
	// Spec has the build's arguments, secrets and target, and any command that replaces the image's.
	Spec buildspec.Spec
	// Disk is where to write the image's root file system, as EROFS.
	Disk string
	// Indexed also writes an index beside Disk, which [MakeDraft] needs. Docker ignores it.
	Indexed bool
	// Draft, unless empty, is from [MakeDraft], and is on the same file system as Disk. The build
	// turns it into Disk, by writing only what differs. If the build fails, the draft may be gone.
	Draft string
	// Mirror, unless empty, is tried before every registry. It is host[:port]
	// or a URL. Plain HTTP needs an http URL, except on loopback.
	Mirror string
	// Fresh asks the registries again for base tags and ignores cached steps.
	Fresh bool
	// Network and Egress say what RUN steps and ADD may reach. Network also bounds pulls: see [egress.Pulls].
	Network egress.Policy
	Egress  rules.Grant
	// Size is that of the image's guests. Unless it is zero, a step may write as much as one of them.
	Size runtime.Size
	// Group, unless nil, holds all of the build's processes. Docker ignores it.
	Group Group
	// Progress, unless nil, receives lines without control characters, one at
	// a time and never after Build has returned.
	Progress func(line string)
}

// A Group limits a process's resources. Its Start calls start, which must start one process with attr.
type Group interface {
	Start(attr *syscall.SysProcAttr, start func() error) error
}

// An Image says how to start the app in a built root file system.
type Image struct {
	// Args is ENTRYPOINT followed by CMD. It is empty only with [buildspec.Spec.NoApp].
	Args []string
	// Env holds NAME=value pairs.
	Env []string
	// WorkingDir is an absolute path.
	WorkingDir string
	// User is USER as written: a name or number, with an optional group.
	// Empty means root.
	User string
	// Volumes are the absolute paths of VOLUME, sorted.
	Volumes []string
	// DiskBytes and DiskCRC32C are the checksum of the disk as it was written. Docker leaves them zero.
	DiskBytes  int64
	DiskCRC32C uint32
}

func newImage(config v1.ImageConfig) *Image {
	var volumes []string
	for volume := range config.Volumes {
		volumes = append(volumes, path.Join("/", volume))
	}
	slices.Sort(volumes)
	return &Image{
		Args:       slices.Concat(config.Entrypoint, config.Cmd),
		Env:        config.Env,
		WorkingDir: path.Join("/", config.WorkingDir),
		User:       config.User,
		Volumes:    slices.Compact(volumes),
	}
}
