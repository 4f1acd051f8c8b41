package build

import (
	"bytes"
	"fmt"
	"io"

	"github.com/distribution/reference"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/tonistiigi/fsutil/types"

	"github.com/sandpit/sandpit/internal/artifact"
)

// loadDockerfile checks the context's Dockerfile, and returns it alone, with Unix line ends.
func loadDockerfile(files *listedFS) (*listedFS, error) {
	text, err := artifact.ReadDockerfile(files.Open(artifact.Dockerfile))
	if err != nil {
		return nil, err
	}
	if err := checkFrontend(text); err != nil {
		return nil, err
	}
	return &listedFS{
		stats: []*types.Stat{inMemoryStat(artifact.Dockerfile, int64(len(text)))},
		open:  func(string) (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(text)), nil },
	}, nil
}

// checkFrontend accepts a syntax line only if it names Docker's own frontend,
// which is built in. Any other is a program that would steer the builder.
func checkFrontend(text []byte) error {
	frontend, _, _, found := parser.DetectSyntax(text)
	if !found {
		return nil
	}
	if named, err := reference.ParseNormalizedNamed(frontend); err == nil {
		switch named.Name() {
		case "docker.io/docker/dockerfile", "docker.io/docker/dockerfile-upstream":
			return nil
		}
	}
	return fmt.Errorf("the Dockerfile asks for the frontend %q, but only the built-in one is supported\n"+
		"Remove the syntax line, or write # syntax=docker/dockerfile:1", frontend)
}
