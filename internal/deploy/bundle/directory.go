package bundle

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/sandpit/sandpit/internal/config"
)

// partialZip is the name of a zip until its hash is known.
const partialZip = ".partial"

var (
	ownFiles = []string{stateFile, templateFile, uploadsFile}
	zipDirs  = []string{zipDir, functionDir}
	ownZip   = regexp.MustCompile(`-[0-9a-f]{64}\.zip$`)
)

// prepare makes dir ready for a new package, and returns it with links resolved.
// It deletes only files that packaging writes, so a wrong --package loses nothing.
func prepare(dir string, service *config.Service) (string, error) {
	if foreign, err := foreignEntry(dir); err != nil {
		return "", err
	} else if foreign != "" && dir != filepath.Join(service.Dir, DefaultDir) {
		return "", fmt.Errorf("%s holds other files than a package, such as %s\nGive --package a new or empty directory", dir, foreign)
	}

	stale := slices.Clone(ownFiles)
	for _, folder := range zipDirs {
		zips, err := os.ReadDir(filepath.Join(dir, folder))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
		for _, zip := range zips {
			if zip.Name() == partialZip || ownZip.MatchString(zip.Name()) {
				stale = append(stale, filepath.Join(folder, zip.Name()))
			}
		}
	}
	for _, name := range stale {
		if err := os.Remove(filepath.Join(dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
	}
	return filepath.EvalSymlinks(dir)
}

// foreignEntry returns the name of a file that shows dir is not a package directory, or "".
func foreignEntry(dir string) (foreign string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		switch name := entry.Name(); {
		case name == stateFile:
			return "", nil
		case !slices.Contains(zipDirs, name) && !slices.Contains(ownFiles, name):
			foreign = name
		}
	}
	return foreign, err
}
