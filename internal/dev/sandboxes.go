package dev

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// SandboxID names a sandbox in the state directory. Two checkouts of one service get different ids.
func SandboxID(service *config.Service, sandbox *config.Sandbox) string {
	return fmt.Sprintf("%s-%.6x", sandbox.ImageName, sha256.Sum256([]byte(service.File)))
}

// served is a sandbox that can be launched.
type served struct {
	name, id, source, imageARN string
	// fromImage says that source is a ready image, and not a directory.
	fromImage bool
	// cacheKey changes with anything that calls for a new snapshot.
	cacheKey string
	// suspectKey is what cacheKey would be, if its files had not been written during the build.
	suspectKey string
	// secrets holds the values of egress.secrets. New ones need no new snapshot.
	secrets string
}

func (s served) isLike(other served) bool {
	return s.cacheKey == other.cacheKey && s.secrets == other.secrets
}

// sandboxes implements [control.Aliases]. It is safe for concurrent use.
type sandboxes struct {
	catalog *catalog.Catalog
	// wasSaved reports whether the project has ever had a save of that name.
	wasSaved func(name string) bool

	mu     sync.Mutex
	served []served
	// known are all of the service's sandboxes, served or not, by name and by image name.
	known []string
}

// Resolve takes a sandbox's name, its image's name or any ARN with that name, and likewise a saved image's or a template's.
// If the service has one sandbox, an unknown image name means that sandbox on AWS's routes, unless a save has had the name.
func (s *sandboxes) Resolve(identifier string, launching, exact bool) (imageARN string, err error) {
	name := arn.ImageName(identifier)
	isARN := strings.HasPrefix(identifier, "arn:")
	saved := cmp.Or(s.catalog.SavedARN(name), s.catalog.TemplateARN(name))
	switch {
	case saved != "" && (isARN || exact && !launching): // a bare name in a launch may be a sandbox's
		return saved, nil
	case isARN && s.catalog.HasCreated(name) && !s.wasSaved(name):
		return "", nil
	}
	all := s.list()
	var names []string
	for _, sandbox := range all {
		if name == arn.ImageName(sandbox.imageARN) || (name == sandbox.name && (!isARN || launching && !s.wasSaved(name))) {
			return sandbox.imageARN, nil
		}
		names = append(names, sandbox.name)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case saved != "", isARN && !launching:
		return saved, nil
	case strings.HasSuffix(name, catalog.SavedSuffix), s.wasSaved(name):
		return "", fault.NotFound.Errorf("No active version found for MicroVM image %s. This sandpit has no such save: it has been deleted, "+
			"or belongs to another stage, runtime or `sandpit dev`. `sandpit disk workspaces` lists what is kept.", identifier)
	case s.catalog.HasCreated(name):
		return "", nil
	case len(all) == 1 && (name == "local" || !exact && !slices.Contains(s.known, name)):
		return all[0].imageARN, nil
	default:
		return "", fault.NotFound.Errorf("No active version found for MicroVM image %s. This `sandpit dev` serves: %s", identifier, strings.Join(names, ", "))
	}
}

func (s *sandboxes) list() []served {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.served)
}

// get returns the zero value for a sandbox that is not served.
func (s *sandboxes) get(name string) served {
	for _, sandbox := range s.list() {
		if sandbox.name == name {
			return sandbox
		}
	}
	return served{}
}

// replace serves these sandboxes alone, and withdraws the images of any others.
func (s *sandboxes) replace(service *config.Service, next []served) (changed bool) {
	previous := s.list()
	s.mu.Lock()
	s.served, s.known = next, nil
	for _, sandbox := range service.Sandboxes {
		s.known = append(s.known, sandbox.Name, sandbox.ImageName)
	}
	s.mu.Unlock()

	for _, old := range previous {
		if !slices.ContainsFunc(next, func(sandbox served) bool { return sandbox.imageARN == old.imageARN }) {
			s.catalog.Withdraw(old.imageARN)
		}
	}
	return !slices.Equal(previous, next)
}
