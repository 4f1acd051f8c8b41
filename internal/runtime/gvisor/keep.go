//go:build linux

package gvisor

import (
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/runtime/manifest"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// KeepPrograms stores this release's programs as [Options.Persistent] does, for a runtime that finds only
// later that a snapshot must last. A repeat is safe, but not a concurrent one.
func (r *Runtime) KeepPrograms() error {
	dir := filepath.Dir(r.programs.initDisk)
	if checkRecorded(&r.checksums, dir, []string{runscFile}) == nil {
		return nil
	}
	// Guests are starting from this directory meanwhile, so the checksums are replaced in one step.
	program, recorded, staged := filepath.Join(dir, runscFile), filepath.Join(dir, checksumsFile), filepath.Join(dir, checksumsFile+".new")
	var sums map[string]fsutil.Checksum
	err := errors.Join(manifest.ReadJSON(recorded, &sums), os.RemoveAll(program))
	if err == nil {
		err = writeProgram(program, io.NewSectionReader(r.programs.runsc, 0, math.MaxInt64))
	}
	if err == nil {
		sums[runscFile], err = r.checksums.Of(program)
	}
	if err == nil {
		err = errors.Join(manifest.WriteJSON(staged, sums), fsutil.SyncTree(dir))
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(program))
	}
	return errors.Join(os.Rename(staged, recorded), fsutil.Sync(dir))
}
