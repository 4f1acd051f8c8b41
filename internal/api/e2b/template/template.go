// Package template builds E2B's templates. It translates a template's steps into a Dockerfile and
// a context, from which the catalog builds an ordinary image with the template's name.
//
// A build is four calls: Begin, an upload for each COPY, Start, and Status until it has ended. What
// lies between them is kept only in this process. Callers are authenticated elsewhere, and nothing that they send is trusted.
package template

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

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
	uploads uploads

	mu sync.Mutex
	// builds has the oldest first.
	builds []*build
}

// New returns a service that knows of no build or upload.
func New(control *control.Service) *Service {
	return &Service{control: control, uploads: uploads{tokenKey: seal.NewKey(), receiving: make(chan struct{}, maxReceiving)}}
}

// Find returns the id of a template that the caller can launch. Any image, save or sandbox counts as one.
func (s *Service) Find(call *control.Call, name string) (id string, err error) {
	if name, err = withoutTag(name); err != nil {
		return "", err
	}
	image, err := s.control.FindImage(call, name)
	if err == nil && image.LatestActive() == "" {
		err = fault.NotFound.Errorf("The template %s has no version that has been built.", name)
	}
	return image.Name, err
}

// withoutTag accepts only the tags that mean the latest version.
func withoutTag(name string) (string, error) {
	if bare, tag, found := strings.Cut(name, ":"); found && bare != "arn" {
		return bare, checkTag(tag)
	}
	return name, nil
}

func checkTag(tag string) error {
	if tag != "default" && tag != "latest" {
		return fault.Invalid.Errorf("Template tags are not supported, other than default and latest. Put %.100q in the template's name instead.", tag)
	}
	return nil
}

// BeginRequest names a template, and says what it needs at least. Zero means no need.
type BeginRequest struct {
	Name          string   `json:"name"`
	Tags          []string `json:"tags"`
	CPUCount      int      `json:"cpuCount"`
	MemoryMB      int      `json:"memoryMB"`
	MinFreeDiskMB int      `json:"minFreeDiskMb"`
}

// baseline returns the smallest size that meets the request's needs, or else that of its parent if it has one.
func (r BeginRequest) baseline(parentMiB int) (int, error) {
	if r.CPUCount == 0 && r.MemoryMB == 0 {
		r.CPUCount = engine.Image{MemoryMiB: cmp.Or(parentMiB, defaultMiB)}.Size().CPUs
	}
	for baseline := smallestMiB; baseline <= largestMiB && min(r.CPUCount, r.MemoryMB, r.MinFreeDiskMB) >= 0; baseline *= 2 {
		if size := (engine.Image{MemoryMiB: baseline}).Size(); size.CPUs >= r.CPUCount && size.MemoryMiB >= r.MemoryMB && size.DiskGiB<<10 >= r.MinFreeDiskMB {
			return baseline, nil
		}
	}
	most := engine.Image{MemoryMiB: largestMiB}.Size()
	return 0, fault.Invalid.Errorf("No size fits. Give a cpuCount of 1 to %d, a memoryMB of up to %d and a minFreeDiskMb of up to %d.", most.CPUs, most.MemoryMiB, most.DiskGiB<<10)
}

// Begun is a build that waits for Start.
type Begun struct {
	TemplateID string   `json:"templateID"`
	BuildID    string   `json:"buildID"`
	Public     bool     `json:"public"`
	Names      []string `json:"names"`
	Aliases    []string `json:"aliases"`
	Tags       []string `json:"tags"`
}

// Begin checks what it can before any file is uploaded. It changes no image.
func (s *Service) Begin(call *control.Call, request BeginRequest) (_ Begun, err error) {
	if request.Name, err = withoutTag(request.Name); err != nil {
		return Begun{}, err
	}
	if err := s.control.CheckTemplate(call, request.Name); err != nil {
		return Begun{}, err
	}
	for _, tag := range request.Tags {
		if err := checkTag(tag); err != nil {
			return Begun{}, err
		}
	}
	if _, err := request.baseline(0); err != nil {
		return Begun{}, err
	}
	request.Tags = nil
	b := &build{id: uuid.NewString(), callerID: call.Caller.ID, request: request, begunAt: time.Now(), state: waiting}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.builds = slices.DeleteFunc(s.builds, func(old *build) bool { return time.Since(old.begunAt) > buildLifetime })
	s.builds = append(slices.Delete(s.builds, 0, max(0, len(s.builds)+1-maxBuilds)), b)
	names := []string{request.Name}
	return Begun{TemplateID: request.Name, BuildID: b.id, Names: names, Aliases: names, Tags: []string{"default"}}, nil
}

// Status returns a build's state, and its log from an offset in lines.
func (s *Service) Status(call *control.Call, templateID, buildID string, logsOffset int) (Status, error) {
	b, err := s.findBuild(call, templateID, buildID)
	if err != nil {
		return Status{}, err
	}
	return b.status(max(logsOffset, 0)), nil
}

// findBuild finds only the caller's own.
func (s *Service) findBuild(call *control.Call, templateID, buildID string) (*build, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.builds {
		if b.id == buildID && b.request.Name == templateID && b.callerID == call.Caller.ID {
			return b, nil
		}
	}
	return nil, fault.NotFound.Errorf("This key has no build %.100q of %.100q. The server remembers its last %d builds for a day, or until it restarts.", buildID, templateID, maxBuilds)
}
