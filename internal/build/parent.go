package build

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/artifact"
	"github.com/sandpit/sandpit/internal/build/buildspec"
)

// NameParent makes the [buildspec.FromParent] of the context in dir mean an image that the builder has. Line numbers stay the same.
func NameParent(dir, image string) error {
	path := filepath.Join(dir, artifact.Dockerfile)
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	steps, found := bytes.CutPrefix(text, []byte(buildspec.FromParent))
	if !found {
		return errors.New("the Dockerfile does not begin with its parent")
	}
	return os.WriteFile(path, append([]byte("FROM "+image+"\n\n"), steps...), 0o600)
}
