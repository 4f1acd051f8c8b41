package artifact

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Source is an artifact's directory and its Dockerfile.
type Source struct {
	Dir string
	// Dockerfile is an absolute path, which may lie outside Dir. Empty means the Dockerfile at Dir's top.
	Dockerfile string
}

// Check reports why the source cannot be built from. It does not look below the top of the directory.
func (s Source) Check() error {
	dir := s.Dir
	info, err := os.Stat(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("directory %s does not exist; create it with a Dockerfile inside, or correct the path", dir)
	case err != nil:
		return fmt.Errorf("reading the artifact: %w", err)
	case !info.IsDir():
		return fmt.Errorf("%s is a file; name the directory that holds the Dockerfile", dir)
	case s.Dockerfile != "":
		return CheckDockerfile(s.Dockerfile)
	}

	// Names are compared here, not by the file system: macOS and Windows would
	// accept "dockerfile", which then fails wherever case matters.
	children, err := os.ReadDir(dir)
	if err != nil {
		return fmt.Errorf("reading the artifact: %w", err)
	}
	if !slices.ContainsFunc(children, func(child fs.DirEntry) bool { return child.Name() == Dockerfile }) {
		if name := misnamedDockerfile(children); name != "" {
			return fmt.Errorf("%s has no Dockerfile; rename %q to %q, or name it in build.dockerfile", dir, name, Dockerfile)
		}
		return fmt.Errorf("%s has no Dockerfile; add one at its top", dir)
	}
	return CheckDockerfile(filepath.Join(dir, Dockerfile))
}

// CheckDockerfile reports why a path does not lead to a regular file.
func CheckDockerfile(dockerfile string) error {
	info, err := os.Stat(dockerfile)
	switch {
	case errors.Is(err, fs.ErrNotExist) && isLink(dockerfile):
		return fmt.Errorf("%s is a link to a file that does not exist; correct the link", dockerfile)
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s does not exist; give a path that starts at the artifact's directory", dockerfile)
	case err != nil:
		return fmt.Errorf("reading the artifact: %w", err)
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file; replace it with one", dockerfile)
	}
	return nil
}

// misnamedDockerfile returns the file most likely meant as the Dockerfile, or "".
func misnamedDockerfile(children []fs.DirEntry) string {
	best := ""
	for _, child := range children {
		name := strings.ToLower(child.Name())
		similar := strings.Contains(name, "dockerfile") || name == "containerfile"
		if similar && !child.IsDir() && !strings.HasSuffix(name, ".dockerignore") && (best == "" || len(name) < len(best)) {
			best = child.Name()
		}
	}
	return best
}
