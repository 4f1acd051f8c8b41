package dev

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/dashboard"
)

// keptBuilds is for each sandbox.
const keptBuilds = 50

// history is what the dashboard is told of this run's edits and builds. It is safe for concurrent use.
type history struct {
	mu      sync.Mutex
	project dashboard.Project
	builds  int
}

func (h *history) current() dashboard.Project {
	h.mu.Lock()
	defer h.mu.Unlock()
	return dashboard.Project{Problem: h.project.Problem, Sandboxes: maps.Clone(h.project.Sandboxes), Builds: slices.Clone(h.project.Builds)}
}

// rejected records why the configuration is not in effect.
func (h *history) rejected(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.project.Problem = err.Error()
}

// accepted records the configuration that is in effect.
func (h *history) accepted(p project) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.project.Problem, h.project.Sandboxes = "", map[string]string{}
	for _, sandbox := range p.wanted {
		h.project.Sandboxes[arn.Image(p.Region, sandbox.ImageName)] = sandbox.Name
	}
}

// latest returns the zero value for an image with no builds.
func (h *history) latest(imageARN string) dashboard.Build {
	for _, build := range slices.Backward(h.current().Builds) {
		if build.ImageARN == imageARN {
			return build
		}
	}
	return dashboard.Build{}
}

// put adds a build and gives it an id, or updates one that has an id.
func (h *history) put(build *dashboard.Build) {
	h.mu.Lock()
	defer h.mu.Unlock()
	builds := h.project.Builds
	if i := slices.IndexFunc(builds, func(old dashboard.Build) bool { return old.ID == build.ID }); i >= 0 {
		builds[i] = *build
		return
	}
	h.builds++
	build.ID = strconv.Itoa(h.builds)
	kept := 0
	for i, old := range slices.Backward(builds) {
		if old.ImageARN != build.ImageARN {
			continue
		}
		if kept++; kept == keptBuilds {
			builds = slices.Delete(builds, i, i+1)
			break
		}
	}
	h.project.Builds = append(builds, *build)
}

// attempt is one try at bringing a sandbox up to date. It leaves no record if there was nothing to do, or to mend.
type attempt struct {
	history *history
	build   dashboard.Build
}

func (h *history) begin(service *config.Service, sandbox *config.Sandbox) *attempt {
	return &attempt{h, dashboard.Build{
		ImageARN: arn.Image(service.Region, sandbox.ImageName), StartedAt: time.Now(), LogsOff: !sandbox.Observability.Logs.Enabled,
	}}
}

func (a *attempt) building(version string) {
	a.build.State, a.build.Version = catalog.InProgress, version
	a.history.put(&a.build)
}

// end takes the version that launches now get.
func (a *attempt) end(version string, err error) {
	build := &a.build
	switch before := a.history.latest(build.ImageARN); {
	case errors.Is(err, errEdited):
		build.State, build.Reason = dashboard.Cancelled, "An edit ended it, and starts the next one."
	case err != nil:
		build.State, build.Reason = catalog.Failed, err.Error()
	case build.State == catalog.InProgress:
		build.State = catalog.Successful
	case before.Version == version && (before.State == catalog.Successful || before.State == dashboard.Reused):
		return
	default:
		build.State, build.Version = dashboard.Reused, version
		build.Reason = "The files and settings are those of version " + version + ", so nothing was built."
	}
	build.EndedAt = time.Now()
	a.history.put(build)
}
