// Package startable checks that a built image can run, whichever builder made it.
package startable

import (
	"errors"
	"fmt"
	"slices"

	"github.com/containerd/platforms"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/sandpit/sandpit/internal/build/buildspec"
)

// The ways for an image to have nothing to start.
var (
	ErrNoCommand = errors.New("the image has no CMD or ENTRYPOINT, so there is nothing to start")
	ErrNoFiles   = errors.New("the image has no files, so there is nothing to start")
)

// Config returns the configuration, with the spec's command, of an image that suits the platform and has a command or needs none.
func Config(image v1.Image, wanted v1.Platform, spec buildspec.Spec) (v1.ImageConfig, error) {
	if image.Architecture != "" {
		if err := CheckPlatform("the image", image.Platform, wanted); err != nil {
			return v1.ImageConfig{}, err
		}
	}
	config := image.Config
	if spec.NoApp {
		config.Entrypoint, config.Cmd = nil, nil
		return config, nil
	}
	if spec.Command != nil {
		config.Cmd = spec.Command
	}
	if slices.Equal(config.Entrypoint, []string{""}) { // Docker's way to clear it
		config.Entrypoint = nil
	}
	if args := slices.Concat(config.Entrypoint, config.Cmd); len(args) == 0 || args[0] == "" {
		return v1.ImageConfig{}, ErrNoCommand
	}
	return config, nil
}

// A PlatformError is something made for another kind of machine.
type PlatformError struct{ subject, found, wanted string }

func (e *PlatformError) Error() string {
	return fmt.Sprintf("%s is for %s, but %s is needed", e.subject, e.found, e.wanted)
}

// CheckPlatform is stricter than containerd's matcher, which lets a 64-bit
// machine run 32-bit programs: gVisor does not.
func CheckPlatform(subject string, found, wanted v1.Platform) error {
	name := func(p v1.Platform) string {
		p = platforms.Normalize(p)
		return p.OS + "/" + p.Architecture
	}
	if name(found) != name(wanted) {
		return &PlatformError{subject, name(found), name(wanted)}
	}
	return nil
}
