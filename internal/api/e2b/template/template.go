// Package template builds E2B's templates. It translates a template's steps into a Dockerfile and
// a context, from which the catalog builds an ordinary image with the template's name.
//
// A build is four calls: Begin, an upload for each COPY, Start, and Status until it has ended. What
// lies between them is kept only in this process. Callers are authenticated elsewhere, and nothing that they send is trusted.
package template

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/state/seal"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	// maxBuilds are remembered, each for at most buildLifetime.
	maxBuilds, buildLifetime = 256, 24 * time.Hour
	// The sizes of images are the powers of two between these. The default has E2B's two CPUs.
	smallestMiB, defaultMiB, largestMiB = 512, 1024, 8192
)

// Service is safe for concurrent use.
type Service struct {
	control *control.Service
	find    Finder
	uploads uploads

	mu sync.Mutex
	// builds has the oldest first.
	builds []*build
}

// Finder returns the image that a caller means by a template's id. The version is empty for the latest.
type Finder func(call *control.Call, id string) (_ catalog.Image, version string, err error)

// New returns a service that knows of no build or upload.
func New(control *control.Service, find Finder) *Service {
	return &Service{control: control, find: find, uploads: uploads{tokenKey: seal.NewKey()}}
}

// Needs are the least that a template's sandboxes must have. Zero means no need.
type Needs struct {
	CPUCount      int `json:"cpuCount"`
	MemoryMB      int `json:"memoryMB"`
	MinFreeDiskMB int `json:"minFreeDiskMb"`
}

// baseline returns the smallest size that meets the needs. With none for CPUs or memory, it is at least the parent's, or the default.
func (n Needs) baseline(parentMiB int) (int, error) {
	least := smallestMiB
	if n.CPUCount == 0 && n.MemoryMB == 0 {
		least = cmp.Or(parentMiB, defaultMiB)
	}
	for baseline := least; baseline <= largestMiB && min(n.CPUCount, n.MemoryMB, n.MinFreeDiskMB) >= 0; baseline *= 2 {
		if size := (engine.Image{MemoryMiB: baseline}).Size(); size.CPUs >= n.CPUCount && size.MemoryMiB >= n.MemoryMB && size.DiskGiB<<10 >= n.MinFreeDiskMB {
			return baseline, nil
		}
	}
	most := engine.Image{MemoryMiB: largestMiB}.Size()
	return 0, fault.Invalid.Errorf("No size fits. Give a cpuCount of 1 to %d, a memoryMB of up to %d and a minFreeDiskMb of up to %d.", most.CPUs, most.MemoryMiB, most.DiskGiB<<10)
}

// Begin checks what it can before any file is uploaded. It changes no image. The template's id is its name.
func (s *Service) Begin(call *control.Call, name string, needs Needs) (buildID string, err error) {
	if err := s.control.CheckTemplate(call, name); err != nil {
		return "", err
	}
	if _, err := needs.baseline(0); err != nil {
		return "", err
	}
	b := &build{id: uuid.NewString(), keyID: call.Caller.ID, name: name, needs: needs, begunAt: time.Now(), state: waiting}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.builds = slices.DeleteFunc(s.builds, func(old *build) bool { return time.Since(old.begunAt) > buildLifetime })
	s.builds = append(slices.Delete(s.builds, 0, max(0, len(s.builds)+1-maxBuilds)), b)
	return b.id, nil
}

// Status returns a build's state, and its log from an offset in lines, which must not be negative.
func (s *Service) Status(call *control.Call, templateID, buildID string, logsOffset int) (Status, error) {
	b, err := s.findBuild(call, templateID, buildID)
	if err != nil {
		return Status{}, err
	}
	return b.status(logsOffset), nil
}

// findBuild finds only the caller's own.
func (s *Service) findBuild(call *control.Call, templateID, buildID string) (*build, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.builds {
		if b.id == buildID && b.name == templateID && b.keyID == call.Caller.ID {
			return b, nil
		}
	}
	return nil, fault.NotFound.Errorf("This key has no build %.100q of %.100q. The server remembers its last %d builds for a day, or until it restarts.", buildID, templateID, maxBuilds)
}
