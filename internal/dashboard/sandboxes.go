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

func (d *Dashboard) sandboxes(v viewer) []sandbox {
	all := []sandbox{}
	for _, image := range d.options.Catalog.AllImages() {
		if d.options.Control.MayUse(v.Caller, image.ARN) {
			all = append(all, d.sandboxOf(image))
		}
	}
	slices.SortFunc(all, func(a, b sandbox) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ARN, b.ARN)) })
	return all
}

func (d *Dashboard) sandboxOf(image catalog.Image) sandbox {
	s := sandbox{ARN: image.ARN, Name: image.Name, Latest: image.LatestActive(), Hooks: []engine.HookName{}, Versions: []version{}}
	if image.Region != d.options.Region {
		s.Name += " (" + image.Region + ")"
	}
	if d.options.Control.SandboxOf != nil {
		s.Name = cmp.Or(d.options.Control.SandboxOf(image.ARN), s.Name)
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
