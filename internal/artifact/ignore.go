package artifact

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/patternmatcher/ignorefile"

	"github.com/sandpit/sandpit/internal/guest/exclude"
	"github.com/sandpit/sandpit/internal/util/textfile"
)

// packageDir holds packaged zips. With "artifact: ." they would otherwise end
// up inside the next one.
const packageDir = ".serverless"

// ignoreFiles are tried in turn, and only the first that exists counts.
var ignoreFiles = []string{Dockerfile + ".dockerignore", ".dockerignore"}

// ignoreRules decides which paths an artifact leaves out. Paths are relative
// to its root, with forward slashes. The zero value has no patterns.
//
// https://docs.docker.com/build/concepts/context/#dockerignore-files
type ignoreRules struct {
	// file is where the patterns are from, if that is one of ignoreFiles.
	file string
	list *exclude.List
}

// ownIgnoreFile returns the ignore file that belongs to a custom Dockerfile, or "".
func (s Source) ownIgnoreFile() string {
	if s.Dockerfile == "" {
		return ""
	}
	return s.Dockerfile + ".dockerignore"
}

func readIgnoreRules(source Source) (*ignoreRules, error) {
	for i, name := range ignoreFiles {
		file := filepath.Join(source.Dir, name)
		if own := source.ownIgnoreFile(); i == 0 && own != "" {
			file, name = own, ""
		}
		patterns, err := readPatterns(file)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", file, err)
		}
		list, err := exclude.New(patterns)
		if err != nil {
			return nil, fmt.Errorf("%s: %w; correct or remove that line", file, err)
		}
		return &ignoreRules{file: name, list: list}, nil
	}
	return &ignoreRules{}, nil
}

const maxIgnoreBytes = 1 << 20

func readPatterns(file string) ([]string, error) {
	// Opening a named pipe would wait for ever.
	if info, err := os.Stat(file); err == nil && (!info.Mode().IsRegular() || info.Size() > maxIgnoreBytes) {
		return nil, fmt.Errorf("it is not a regular file of at most %d MiB", maxIgnoreBytes>>20)
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	return ignorefile.ReadAll(bytes.NewReader(textfile.Decode(data)))
}

// isBuildFile reports whether name is the Dockerfile or its ignore file, which are never left out.
func (r *ignoreRules) isBuildFile(name string) bool {
	return name == Dockerfile || name == r.file
}

func (r *ignoreRules) excludes(name string) bool {
	switch {
	case r.isBuildFile(name):
		return false
	case name == packageDir:
		return true
	}
	return r.list.Has(name)
}

func (r *ignoreRules) excludesTree(dir string) bool {
	return dir == packageDir || !r.isBuildFile(dir) && r.list.HasTree(dir)
}
