package preflight

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/state/sqlite"
	"github.com/sandpit/sandpit/internal/state/store"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// checkRecords reads the records, and notes any damage. It returns an error only for a problem that --accept-loss cannot
// override.
func (s *checker) checkRecords(ctx context.Context) error {
	path := s.path(recordsFile)
	// Every snapshot and every guest needs a record, so any of these directories means that there must be records.
	inUse := len(s.dirsIn(snapshot.VersionsDir, snapshot.SuspendedDir, "gvisor/guests", "vm")) > 0
	var problem error
	s.contents, problem = store.Inspect(ctx, path, inUse)
	if errors.Is(problem, sqlite.ErrNewer) {
		return problem
	}
	for _, file := range []string{path, path + "-wal"} {
		if err := sqlite.CheckFile(file, os.O_RDWR); err != nil && problem == nil {
			problem = fmt.Errorf("%s cannot be used: %w", file, err)
		}
	}
	var errs [4]error
	s.images, errs[0] = store.Records[catalog.Image](&s.contents, catalog.ImageKind)
	s.microVMs, errs[1] = store.Records[engine.Record](&s.contents, engine.RecordKind)
	s.keys, errs[2] = store.Records[keyRecord](&s.contents, keyKind)
	_, errs[3] = store.Records[catalog.Connector](&s.contents, catalog.ConnectorKind)
	if err := errors.Join(errs[:]...); err != nil && problem == nil {
		problem = fmt.Errorf("%s is damaged: %w", path, err)
	}
	s.problems[recordsFile] = problem
	return nil
}

// dirsIn returns the subdirectories of the named directories of the server.
func (s *checker) dirsIn(parents ...string) (dirs []string) {
	for _, parent := range parents {
		dirs = append(dirs, fsutil.Subdirs(s.path(parent))...)
	}
	// A parent may be a file system of its own.
	return slices.DeleteFunc(dirs, func(dir string) bool { return filepath.Base(dir) == "lost+found" })
}

// prepareRecords repairs the store, so that it can be opened.
func (s *checker) prepareRecords(ctx context.Context) error {
	path := s.path(recordsFile)
	if s.problems[recordsFile] != nil {
		return s.contents.Replace(ctx, path, func(files []string) error {
			_, err := s.setAside(recordsFile+" and the snapshots that have no record", append(s.unrecorded(), files...)...)
			return err
		})
	}
	if mark := store.MarkFile(path); sqlite.CheckFile(mark, os.O_RDWR) != nil { // the store makes it again
		if _, err := s.setAside(mark, mark); err != nil {
			s.Warn(err.Error())
		}
	}
	return nil
}

// unrecorded returns the directories that the catalog and the engine would remove, or never find.
func (s *checker) unrecorded() []string {
	recorded := map[string]bool{}
	for _, image := range s.images {
		for _, version := range image.Versions {
			recorded[image.DirName(version.Name)] = version.Result != nil
		}
	}
	for _, vm := range s.microVMs {
		recorded[vm.ID] = vm.NamesSnapshot()
	}
	return slices.DeleteFunc(s.dirsIn(snapshot.VersionsDir, snapshot.SuspendedDir), func(dir string) bool { return recorded[filepath.Base(dir)] })
}

// prepareImages forces the next deploy to rebuild after records were lost, since the remaining ones may name deleted files.
func (s *checker) prepareImages(records *store.Store) error {
	if s.problems[recordsFile] == nil {
		return nil
	}
	return s.changeVersions(records, func(_ catalog.Image, version *catalog.Version) { version.Fingerprint = "" })
}

// changeVersions stores all of its changes or none.
func (s *checker) changeVersions(records *store.Store, change func(catalog.Image, *catalog.Version)) error {
	for _, image := range s.images {
		for i := range image.Versions {
			change(image, &image.Versions[i])
		}
	}
	return store.TableOf[catalog.Image](records, catalog.ImageKind).PutAll(s.images, func(image catalog.Image) string { return image.ARN })
}
