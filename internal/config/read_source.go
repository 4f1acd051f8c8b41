package config

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/distribution/reference"

	"github.com/sandpit/sandpit/internal/artifact"
)

const imageHint = `(to use an image, write "image" in place of this key)`

var (
	taggedImage = regexp.MustCompile(`^[a-z0-9].+:\w[\w.-]*$`)
	s3Object    = regexp.MustCompile(`^s3://[^/\s]+/.*[^/]$`)
	// remoteArtifact matches a URL or an image in ECR.
	remoteArtifact = regexp.MustCompile(`://|^[^/]+\.amazonaws\.com(\.cn)?/`)
)

// readSource reads a sandbox's image or artifact. It checks that the artifact exists only if building is set.
func readSource(s setting, serviceDir string, building bool, sandbox *Sandbox) {
	if image := s.get("image"); !image.absent() {
		sandbox.Image = readImage(image)
		for _, key := range []string{"artifact", "build", "package"} {
			if !s.get(key).absent() {
				s.key(key).refuse(`cannot be used together with "image", which is run as it is; remove one of the two`)
			}
		}
		return
	}

	// Compose names the directory with "build: DIR" or "build.context".
	build := s.get("build")
	context, dockerfile := build, setting{value: nullNode}
	if !build.value.isScalar() {
		context, dockerfile = build.get("context"), build.get("dockerfile")
	}
	place := s.get("artifact")
	if place.absent() && !context.absent() {
		place = context
	} else if context.given() {
		context.refuse(`cannot be used together with "artifact", since both name the directory; remove one of the two`)
	}
	sandbox.Artifact, sandbox.ArtifactDir = readArtifact(place, serviceDir)

	if path, ok := dockerfile.text(); ok {
		switch {
		case strings.TrimSpace(path) == "":
			dockerfile.expected("a path from the artifact's directory, such as Dockerfile.prod")
		case s3Object.MatchString(sandbox.Artifact):
			dockerfile.refuse("cannot be used together with an artifact in S3, which is built from the Dockerfile at its top; remove it")
		case absolute(sandbox.ArtifactDir, path) != filepath.Join(sandbox.ArtifactDir, artifact.Dockerfile):
			sandbox.Dockerfile = absolute(sandbox.ArtifactDir, path)
		}
	}
	if sandbox.ArtifactDir == "" || !building {
		return
	}
	if err := sandbox.Source().Check(); err != nil {
		switch info, statErr := os.Stat(sandbox.ArtifactDir); {
		case statErr == nil && info.IsDir() && sandbox.Dockerfile != "":
			place = dockerfile
			s.loader.files.addInput(sandbox.Dockerfile)
		case statErr != nil && taggedImage.MatchString(sandbox.Artifact):
			err = fmt.Errorf("%w %s", err, imageHint)
		}
		place.refuse("%v", err)
	}
}

// readArtifact returns the value as written and, unless it is in S3, its absolute path.
func readArtifact(s setting, serviceDir string) (written, dir string) {
	const description = "a directory with a Dockerfile, such as ./app, or s3://bucket/key.zip"
	written = s.value.text
	explicitPath := strings.HasPrefix(written, "./") || strings.HasPrefix(written, "/")
	switch {
	case s.absent():
		s.refuse(`missing; name %s, or name a ready image with "image"`, description)
	case s3Object.MatchString(written):
	case strings.TrimSpace(written) == "", strings.HasPrefix(written, "s3://"):
		s.expected(description)
	case !explicitPath && remoteArtifact.MatchString(written):
		s.refuse("%s is a URL or a container image; name %s %s", s.value, description, imageHint)
	default:
		dir = absolute(serviceDir, written)
	}
	return written, dir
}

// readImage accepts only what is safe to write after FROM.
func readImage(s setting) string {
	name := strings.TrimSpace(s.value.text)
	_, err := reference.ParseNormalizedNamed(name)
	switch {
	case strings.HasPrefix(name, ".") || strings.HasPrefix(name, "/") || strings.HasPrefix(name, "s3://"):
		s.refuse(`%s is a path; to build from it, write "artifact" in place of this key`, s.value)
	case name == "scratch":
		s.refuse(`"scratch" has no files, so there is nothing to run; name an image such as python:3.13`)
	case err != nil:
		s.expected("an image's name in lower case, such as python:3.13 or ghcr.io/owner/app:1.2")
	}
	return name
}
