package config

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"github.com/sandpit/sandpit/internal/build/buildspec"
)

// imageService owns the images that are run with no file. Each has a stage of its own, so that deploying one removes no other.
const imageService = "sandpit-run"

// loadImage returns the service that [Options.Image] stands for. Its names depend only on the image and the memory,
// so every directory and every caller shares one snapshot.
func loadImage(options Options) (*Service, error) {
	named, err := reference.ParseNormalizedNamed(options.Image)
	memory := cmp.Or(options.ImageMemory, defaultMemory)
	switch {
	case options.Image == "scratch":
		return nil, fmt.Errorf("%q has no files, so there is nothing to run; name an image such as python:3.13", options.Image)
	case err != nil:
		return nil, fmt.Errorf("%q is not an image's name; give one in lower case, such as python:3.13 or ghcr.io/owner/app:1.2", truncate(options.Image))
	case !slices.Contains(memorySizes, memory):
		return nil, fmt.Errorf("--memory %d: choose 512, 1024, 2048, 4096 or 8192 MiB", memory)
	}
	image := reference.FamiliarString(reference.TagNameOnly(named))
	readable := notAlphanumeric.ReplaceAllString(path.Base(image), "-")
	stage := fmt.Sprintf("%s-%.8x", strings.TrimSuffix(fmt.Sprintf("%.32s", readable), "-"), sha256.Sum256(fmt.Appendln(nil, image, memory)))
	return &Service{
		Name: imageService, Stage: stage, Region: cmp.Or(options.Region, defaultRegion),
		Sandboxes: []Sandbox{{
			Name: "job", ImageName: "run-" + stage, Description: image + ", for sandpit run",
			Image: image, Build: buildspec.Spec{NoApp: true}, MinimumMemory: memory,
			Observability: Observability{Logs: Logs{Enabled: true, RetentionDays: defaultRetentionDays}},
		}},
	}, nil
}
