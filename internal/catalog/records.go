package catalog

import (
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/snapshot"
)

// State is that of an image, a version or a build, spelled as AWS does.
type State string

// The states. Those of an image that end in -ING act as a lock on it.
const (
	Creating     State = "CREATING"
	Created      State = "CREATED"
	CreateFailed State = "CREATE_FAILED"
	Updating     State = "UPDATING"
	Updated      State = "UPDATED"
	UpdateFailed State = "UPDATE_FAILED"
	Deleting     State = "DELETING"
	DeleteFailed State = "DELETE_FAILED"

	Pending    State = "PENDING"
	InProgress State = "IN_PROGRESS"
	Successful State = "SUCCESSFUL"
	Failed     State = "FAILED"

	Active   State = "ACTIVE"
	Inactive State = "INACTIVE"
)

// Image is a name and its versions.
type Image struct {
	ARN       string            `json:"arn"`
	Name      string            `json:"name"`
	Region    string            `json:"region"`
	ID        string            `json:"id"`
	State     State             `json:"state"`
	Tags      map[string]string `json:"tags"`
	CreatedAt time.Time         `json:"createdAt"`
	UpdatedAt time.Time         `json:"updatedAt"`
	// Versions are oldest first.
	Versions []Version `json:"versions"`
	// VersionsMade counts deleted and failed ones too.
	VersionsMade int `json:"versionsMade"`
	// Owner is zero for an image that was made through AWS's API.
	Owner Owner `json:"owner,omitzero"`
	// Saved marks an image that was made by saving a MicroVM.
	Saved bool `json:"saved,omitempty"`
	// SavedBy made its first save.
	SavedBy engine.Owner `json:"savedBy,omitzero"`
	// Template marks an image that was made by [Catalog.BuildTemplate].
	Template bool `json:"template,omitempty"`

	// Keeper is, in a fleet, the gateway that began its latest build.
	Keeper string `json:"keeper,omitempty"`
	// published marks an image whose versions come from Publish. It is not stored.
	published bool
}

// Published reports whether the image is one of `dev`'s sandboxes, whose builds the catalog does not run.
func (i Image) Published() bool { return i.published }

// ImageKind and ConnectorKind name their records in the store.
const ImageKind, ConnectorKind = "image", "connector"

// DirName is the name of a version's directory in the snapshot store.
func (i Image) DirName(version string) string { return i.ID + "-" + version }

// Version is one build of an image.
type Version struct {
	// Name is such as "1.0".
	Name   string `json:"name"`
	Config Config `json:"config"`
	State  State  `json:"state"`
	// Status is Active or Inactive.
	Status    State     `json:"status"`
	CreatedAt time.Time `json:"createdAt"`
	UpdatedAt time.Time `json:"updatedAt"`
	// BuiltAt is when its build ended, well or not. The first release kept none.
	BuiltAt time.Time `json:"builtAt,omitzero"`
	// Builds are AWS's one for each CPU generation. Here they are all the one real build.
	Builds []Build `json:"builds"`
	// Failure is set if the build failed.
	Failure *Failure `json:"failure"`
	// Sizes is set once the Dockerfile has been built.
	Sizes *Sizes `json:"sizes"`
	// Result is set once the version can be launched.
	Result *BuildResult `json:"product"`
	// Sealed holds its [Additions], if it has any.
	Sealed []byte `json:"sealed,omitempty"`
	// Origin is, for a save, the ARN of the built image that it descends from. The first release kept none.
	Origin string `json:"origin,omitempty"`
	// SavedFrom is, for a save, the id of its MicroVM, if that was recorded.
	SavedFrom string `json:"savedFrom,omitempty"`
	// Fingerprint is that of the [Deployment] that made it, if one did.
	Fingerprint string `json:"fingerprint,omitempty"`
}

// Build is a version as made for one generation of CPU.
type Build struct {
	ID           string `json:"id"`
	Architecture string `json:"architecture"`
	Chipset      string `json:"chipset"`
	Generation   string `json:"generation"`
}

type Failure struct {
	// Reason is a sentence.
	Reason string `json:"reason"`
	// OfArtifact marks a zip that could not be had or used. AWS shows only those on the version itself.
	OfArtifact bool `json:"ofArtifact"`
	// Detail is what the build's log says of it, if that is more than Reason. It is not stored.
	Detail string `json:"-"`
	// Summary is the first line of Detail, which is stored. The first release kept none.
	Summary string `json:"summary,omitempty"`
}

func (f *Failure) Error() string { return f.Reason }

// Sizes are in bytes. Memory is zero unless a snapshot was taken.
type Sizes struct {
	Code   int64 `json:"code"`
	Memory int64 `json:"memory"`
}

func SizesOf(files snapshot.Image) *Sizes {
	return &Sizes{Code: files.DiskBytes(), Memory: files.Snapshot().Bytes()}
}

// BuildResult is what a successful build leaves, other than its files.
type BuildResult struct {
	Image      engine.Image `json:"image"`
	MidStartup bool         `json:"midStartup"`
	// Runtime is the version of the runtime that took the snapshot.
	Runtime string `json:"runtime"`
}

// In returns the result with an Image that the engine can load from these files.
func (r BuildResult) In(files snapshot.Image) BuildResult {
	r.Image.Files, r.Image.MidStartup = files, r.MidStartup
	return r
}

func newVersion(name string, config Config, now time.Time) Version {
	version := Version{Name: name, Config: config, State: Pending, Status: Inactive, CreatedAt: now, UpdatedAt: now}
	for _, architecture := range config.architectures() {
		for _, generation := range []string{"4", "3"} {
			chipset := map[string]string{ARM: "GRAVITON", X86: "INTEL"}[architecture]
			version.Builds = append(version.Builds, Build{uuid.NewString(), architecture, chipset, generation})
		}
	}
	return version
}

// BuildState is the state of each of the version's builds.
func (v Version) BuildState() State {
	switch {
	case v.Failure != nil:
		return Failed
	case v.Result != nil:
		return Successful
	default:
		return v.State
	}
}

// clone copies all that is ever changed in place.
func (i Image) clone() Image {
	i.Tags, i.Versions = maps.Clone(i.Tags), slices.Clone(i.Versions)
	return i
}

func (i Image) busy() bool { return i.State == Creating || i.State == Updating || i.State == Deleting }

// Version finds a version, and takes "1" for "1.0". It returns nil if there is none.
func (i Image) Version(name string) *Version {
	for n := range i.Versions {
		if SameVersion(name, i.Versions[n].Name) {
			return &i.Versions[n]
		}
	}
	return nil
}

// SameVersion reports whether a caller's name for a version means that one.
func SameVersion(asked, name string) bool { return asked == name || asked+".0" == name }

// LatestActive is empty if no version is active.
func (i Image) LatestActive() string {
	return i.latest(func(v Version) bool { return v.Status == Active && v.State != Deleting })
}

// LatestFailed is empty if no version has failed.
func (i Image) LatestFailed() string {
	return i.latest(func(v Version) bool { return v.State == Failed })
}

func (i Image) latest(matches func(Version) bool) string {
	for _, version := range slices.Backward(i.Versions) {
		if matches(version) {
			return version.Name
		}
	}
	return ""
}
