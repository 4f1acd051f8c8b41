//go:build linux

package gvisor

import (
	"bytes"
	"context"
	"crypto/sha256"
	"debug/buildinfo"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"

	"github.com/sandpit/sandpit/internal/runtime/erofs"
	"github.com/sandpit/sandpit/internal/runtime/host/process"
	"github.com/sandpit/sandpit/internal/runtime/manifest"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// A directory of programs holds these. Only a persistent runtime copies runscFile, and the first release wrote no checksumsFile.
const (
	initDiskFile  = "init.erofs"
	runscFile     = "sandpit-runsc"
	checksumsFile = "checksums.json"
)

// programs are a gVisor and an init. A snapshot restores only with the pair
// that took it. gVisor does not check that, as a plain `go build` gives it no version.
type programs struct {
	// id is a hash of both.
	id       string
	runsc    *os.File // held open, so that a rebuild of sandpit cannot replace the program that our snapshots need
	initDisk string
	// unlayered is for tests that start guests with the first release's programs.
	unlayered bool
	// install is nil unless the disk had no room for this release's files. It then writes them, if it has not yet.
	install func(context.Context) error
}

func programsDir(runtimeDir string) string { return filepath.Join(runtimeDir, "programs") }

// installPrograms prepares this release's programs, and rewrites any stored copy that is damaged.
func installPrograms(ctx context.Context, options Options, checksums *fsutil.Checksums) (p programs, err error) {
	initProgram, err := os.ReadFile(options.Init)
	if err != nil {
		return p, err
	}
	if p.runsc, err = openRunsc(options.Runsc); err != nil {
		return p, err
	}
	p.id, err = programsID(options.Memo, initProgram, p.runsc)
	dir := filepath.Join(programsDir(options.Dir), p.id)
	p.initDisk = filepath.Join(dir, initDiskFile)
	files := []string{initDiskFile}
	if options.Persistent {
		files = append(files, runscFile)
	}
	if err == nil && checkRecorded(checksums, dir, files) != nil {
		store := func(ctx context.Context) error { return p.store(ctx, checksums, dir, initProgram, files) }
		err = store(ctx)
		if options.Persistent && isFull(err) { // a server must start, so that MicroVMs can be terminated to make room
			p.install, err = retryable(store), nil
		}
	}
	if err != nil {
		p.runsc.Close()
	}
	return p, err
}

func programsID(memo fsutil.Memo, initProgram []byte, runsc *os.File) (id string, err error) {
	var stat syscall.Stat_t
	if err := syscall.Fstat(int(runsc.Fd()), &stat); err != nil {
		return "", err
	}
	hash := sha256.New()
	hash.Write(initProgram)
	// The key has the time of the last change, which an installer cannot set.
	key := fmt.Sprintf("programs %x %d %d %d %d", hash.Sum(nil), stat.Dev, stat.Ino, stat.Size, stat.Ctim.Nano())
	if memo.Get(key, &id) {
		return id, nil
	}
	if _, err := io.Copy(hash, runsc); err != nil {
		return "", err
	}
	id = fmt.Sprintf("%x", hash.Sum(nil)[:12])
	memo.Put(key, id)
	return id, nil
}

func isFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// retryable returns a function that calls try, one call at a time, unless it has succeeded before.
func retryable(try func(context.Context) error) func(context.Context) error {
	var mu sync.Mutex
	var done bool
	return func(ctx context.Context) (err error) {
		mu.Lock()
		defer mu.Unlock()
		if !done {
			err = try(ctx)
			done = err == nil
		}
		return err
	}
}

// store writes dir atomically.
func (p programs) store(ctx context.Context, checksums *fsutil.Checksums, dir string, initProgram []byte, files []string) error {
	staging := dir + ".new"
	root := filepath.Join(staging, "root")
	defer os.RemoveAll(staging)
	// The modes are fixed, so that equal programs give equal images: a snapshot remembers inodes.
	if err := errors.Join(os.RemoveAll(staging), os.MkdirAll(root, 0o700), os.Chmod(root, 0o755),
		writeProgram(filepath.Join(root, initName), bytes.NewReader(initProgram))); err != nil {
		return err
	}
	if err := errors.Join(erofs.Write(ctx, filepath.Join(staging, initDiskFile), root), os.RemoveAll(root)); err != nil {
		return err
	}
	persistent := slices.Contains(files, runscFile)
	if persistent {
		if err := writeProgram(filepath.Join(staging, runscFile), io.NewSectionReader(p.runsc, 0, math.MaxInt64)); err != nil {
			return fmt.Errorf("keeping a copy of sandpit-runsc: %w", err)
		}
	}
	sums := map[string]fsutil.Checksum{}
	for _, name := range files {
		sum, err := checksums.Of(filepath.Join(staging, name))
		if err != nil {
			return err
		}
		sums[name] = sum
	}
	if err := manifest.WriteJSON(filepath.Join(staging, checksumsFile), sums); err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(dir), os.Rename(staging, dir)); err != nil || !persistent {
		return err
	}
	return fsutil.SyncTree(dir) // after a power cut before this, the next start finds them changed
}

// checkRecorded compares files of a directory of programs with its checksums.
func checkRecorded(checksums *fsutil.Checksums, dir string, files []string) error {
	var sums map[string]fsutil.Checksum
	if err := manifest.ReadJSON(filepath.Join(dir, checksumsFile), &sums); err != nil {
		return err
	}
	for _, name := range files {
		if err := manifest.Check(checksums, filepath.Join(dir, name), sums[name]); err != nil {
			return err
		}
	}
	return nil
}

// checkStored is checkRecorded for programs that may have no checksums. Without them it finds only missing and empty files.
func checkStored(checksums *fsutil.Checksums, dir string, files ...string) error {
	if info, err := os.Stat(filepath.Join(dir, checksumsFile)); err == nil && info.Size() > 0 {
		return checkRecorded(checksums, dir, files)
	}
	for _, name := range files {
		path := filepath.Join(dir, name)
		if sum, err := checksums.Of(path); err != nil {
			return manifest.WithRestoreHint(err)
		} else if sum.Bytes == 0 {
			return manifest.WithRestoreHint(fmt.Errorf("%s is empty", path))
		}
	}
	return nil
}

func writeProgram(path string, content io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o500)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Chmod(0o555), file.Close())
}

// openPrograms returns this release's programs, or those kept from an earlier one.
func (r *Runtime) openPrograms(ctx context.Context, id string) (p programs, release func(), err error) {
	dir := filepath.Join(programsDir(r.dir), id)
	if id == r.programs.id {
		if r.programs.install != nil {
			if err := r.programs.install(ctx); err != nil {
				return p, nil, fmt.Errorf("installing this release's programs: %w\nFree about 100 MiB under %s, as by terminating MicroVMs", err, r.dir)
			}
		}
		if err := checkStored(&r.checksums, dir, initDiskFile); err != nil {
			return p, nil, fmt.Errorf("%w, or restart sandpit, which writes it again", err)
		}
		return r.programs, func() {}, nil
	}
	p = programs{id: id, initDisk: filepath.Join(dir, initDiskFile)}
	if err = checkStored(&r.checksums, dir, runscFile, initDiskFile); err == nil {
		p.runsc, err = os.Open(filepath.Join(dir, runscFile))
	}
	if err != nil {
		return p, nil, fmt.Errorf("the snapshot is from another build of sandpit, and needs its programs: %w", err)
	}
	return p, func() { p.runsc.Close() }, nil
}

func openRunsc(path string) (*os.File, error) {
	if err := process.CheckExecutable(path); err != nil {
		return nil, err
	}
	// gVisor starts itself again inside an empty root, where there is no C library to load.
	if built, err := buildinfo.ReadFile(path); err == nil && slices.Contains(built.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "1"}) {
		return nil, fmt.Errorf("%s was built with cgo, and cannot run guests\nBuild it with `make build`, or with CGO_ENABLED=0", path)
	}
	return os.Open(path)
}
