package dashboard

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/util/termtext"
)

const listedBuilds = 200

// These states of a Build are beyond the catalog's.
const (
	Cancelled catalog.State = "CANCELLED"
	// Reused needed no build, since an earlier one had the same files and settings.
	Reused catalog.State = "REUSED"
)

// Build is one try at making a version. An image has one at a time, so its log is the image's build output between its times.
type Build struct {
	ID       string `json:"id"`
	ImageARN string `json:"imageArn"`
	// Version is empty if it failed before it had one.
	Version   string        `json:"version"`
	State     catalog.State `json:"state"`
	StartedAt time.Time     `json:"startedAt"`
	EndedAt   time.Time     `json:"endedAt,omitzero"`
	// Reason explains any end but a success. It may quote what the build printed.
	Reason  string `json:"reason,omitempty"`
	LogsOff bool   `json:"logsOff"`
}

// Project is what `dev` knows of its serverless.yml, and the catalog does not.
type Project struct {
	// Problem says why the file, as it is now, is not in effect.
	Problem string
	// Sandboxes has the name of each image, even of one that has never been built.
	Sandboxes map[string]string
	// Builds are oldest first.
	Builds []Build
}

func (d *Dashboard) project() Project {
	if d.options.Project == nil {
		return Project{}
	}
	return d.options.Project()
}

// buildsOf returns an image's builds, newest first. A save has none.
func buildsOf(image catalog.Image) (builds []Build) {
	if image.Published() {
		return nil
	}
	for _, version := range slices.Backward(image.Versions) {
		if version.Result == nil || !version.Result.Image.Copied {
			builds = append(builds, buildOf(image, version))
		}
	}
	return builds
}

func buildOf(image catalog.Image, version catalog.Version) Build {
	build := Build{
		ID: image.DirName(version.Name), ImageARN: image.ARN, Version: version.Name, State: version.BuildState(), StartedAt: version.CreatedAt,
		LogsOff: version.Config.Logging.IsDisabled() && !version.Config.CodeArtifact.IsUpload(),
	}
	if build.State == catalog.Successful || build.State == catalog.Failed {
		build.EndedAt = cmp.Or(version.BuiltAt, version.UpdatedAt)
	}
	if failure := version.Failure; failure != nil {
		build.Reason = cmp.Or(failure.Detail, failure.Summary, failure.Reason)
		if failure.Reason == catalog.Cancelled {
			build.State = Cancelled
		}
	}
	return build
}

// visibleBuilds are newest first. A confined key gets none, as it gets no build's output.
func visibleBuilds(v viewer, images []catalog.Image, project Project) []Build {
	all := append([]Build{}, project.Builds...)
	for _, image := range images {
		all = append(all, buildsOf(image)...)
	}
	all = slices.DeleteFunc(all, func(build Build) bool { return !v.SeesAllOf(build.ImageARN) })
	slices.SortStableFunc(all, func(a, b Build) int { return b.StartedAt.Compare(a.StartedAt) })
	return all
}

// cleaned is fit to show, and its Reason has at most so many characters.
func (b Build) cleaned(characters int) Build {
	b.Reason = termtext.Clean(clip(b.Reason, characters))
	return b
}

// These bound a reason in a list, and on the page of its build.
const shortReason, longReason = 2000, 20_000

func clip(text string, characters int) string {
	for i := range text {
		if characters == 0 {
			return text[:i] + "…"
		}
		characters--
	}
	return text
}

type buildList struct {
	Builds   []Build `json:"builds"`
	Unlisted int     `json:"unlisted"`
}

func (d *Dashboard) listBuilds(v viewer, r *http.Request) (any, error) {
	list, image := buildList{Builds: []Build{}}, r.URL.Query().Get("image")
	for _, build := range visibleBuilds(v, d.options.Catalog.AllImages(), d.project()) {
		switch {
		case image != "" && image != build.ImageARN:
		case len(list.Builds) < listedBuilds:
			list.Builds = append(list.Builds, build.cleaned(shortReason))
		default:
			list.Unlisted++
		}
	}
	return list, nil
}

func (d *Dashboard) build(v viewer, r *http.Request) (any, error) {
	for _, build := range visibleBuilds(v, d.options.Catalog.AllImages(), d.project()) {
		if build.ID == r.PathValue("id") {
			return build.cleaned(longReason), nil
		}
	}
	return nil, refuse(http.StatusNotFound, "There is no such build. Its version may have been deleted, or `sandpit dev` restarted.")
}
