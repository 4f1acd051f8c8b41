package dashboard

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
)

// sandbox is an image. Its environment may hold secrets, and is left out.
type sandbox struct {
	ARN  string `json:"arn"`
	Name string `json:"name"`
	// Latest is the version that a launch gets, or empty if there is none.
	Latest      string            `json:"latest"`
	Description *string           `json:"description"`
	MemoryBytes int64             `json:"memoryBytes"`
	Hooks       []engine.HookName `json:"hooks"`
	LogsOff     bool              `json:"logsOff"`
	Saved       bool              `json:"saved"`
	// Build is its latest, if it has any that the viewer may see.
	Build *Build `json:"build,omitempty"`
	// Versions are newest first.
	Versions []version `json:"versions"`
}

type version struct {
	Name string `json:"name"`
	// State is that of its build until that has succeeded, and then whether it is active.
	State         catalog.State `json:"state"`
	CreatedAt     time.Time     `json:"createdAt"`
	Failure       string        `json:"failure,omitempty"`
	DiskBytes     int64         `json:"diskBytes,omitempty"`
	SnapshotBytes int64         `json:"snapshotBytes,omitempty"`
}

func (d *Dashboard) sandboxes(v viewer, project Project) []sandbox {
	images := d.options.Catalog.AllImages()
	byARN := map[string]*sandbox{}
	for _, image := range images {
		if d.options.Control.MayUse(v.Caller, image.ARN) {
			byARN[image.ARN] = d.sandboxOf(image)
		}
	}
	for imageARN, name := range project.Sandboxes {
		if byARN[imageARN] == nil {
			byARN[imageARN] = d.sandboxOf(catalog.Image{ARN: imageARN})
		}
		byARN[imageARN].Name = name
	}
	for _, build := range visibleBuilds(v, images, project) {
		if s := byARN[build.ImageARN]; s != nil && s.Build == nil {
			s.Build = new(build.cleaned(shortReason))
		}
	}
	all := []sandbox{}
	for _, s := range byARN {
		all = append(all, *s)
	}
	slices.SortFunc(all, func(a, b sandbox) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ARN, b.ARN)) })
	return all
}

func (d *Dashboard) sandboxOf(image catalog.Image) *sandbox {
	s := &sandbox{ARN: image.ARN, Name: image.Name, Latest: image.LatestActive(), Saved: image.Saved, Hooks: []engine.HookName{}, Versions: []version{}}
	if image.Region != d.options.Region {
		s.Name += " (" + image.Region + ")"
	}
	if latest := image.Version(s.Latest); latest != nil && latest.Result != nil {
		built := latest.Result.Image
		s.Description, s.MemoryBytes, s.LogsOff = latest.Config.Description, int64(built.MemoryMiB)<<20, built.LogSource == ""
		s.Hooks = append(s.Hooks, slices.Sorted(maps.Keys(built.Hooks.Timeouts))...)
	}
	for _, stored := range slices.Backward(image.Versions) {
		s.Versions = append(s.Versions, versionOf(stored))
	}
	return s
}

func versionOf(stored catalog.Version) version {
	v := version{Name: stored.Name, State: stored.State, CreatedAt: stored.CreatedAt}
	if stored.State == catalog.Successful {
		v.State = stored.Status
	}
	if stored.Failure != nil {
		v.Failure = stored.Failure.Reason
	}
	if stored.Sizes != nil {
		v.DiskBytes, v.SnapshotBytes = stored.Sizes.Code, stored.Sizes.Memory
	}
	return v
}
