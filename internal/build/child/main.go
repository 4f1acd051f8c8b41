//go:build linux

package child

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"sync"

	"github.com/containerd/containerd/v2/core/mount"
	"github.com/gofrs/flock"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/build/report"
	"github.com/sandpit/sandpit/internal/runtime/host/userns"
	"github.com/sandpit/sandpit/internal/state"
)

const (
	lockName    = "lock"
	scratchName = "scratch"
	// cachePrefix starts the names of the caches, one for each id mapping.
	// The number is the version of their format.
	cachePrefix = "cache-1-"
)

// Main does the job and reports its outcome. It returns an error only when
// it cannot speak to the parent.
func Main() error {
	if os.Getpid() != 1 {
		return errors.New("this is an internal part of sandpit, and runs only in namespaces of its own")
	}
	if err := userns.Init(); err != nil {
		return err
	}
	if len(os.Args) > 1 {
		return answerQuery(os.Args[1:])
	}
	unix.CloseOnExec(sessionFD)
	logrus.SetOutput(io.Discard)
	debug.SetGCPercent(400) // the heap is small, and collecting it took an eighth of a short build

	var job Job
	if err := json.NewDecoder(os.Stdin).Decode(&job); err != nil {
		return fmt.Errorf("reading the job: %w", err)
	}
	go func() {
		// The host's kernel ends the rest of the namespace along with this process.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()

	parent := &reporter{events: json.NewEncoder(os.Stdout)}
	var outcome Outcome
	err := isolateMounts()
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		outcome.MountErrno = uintptr(errno)
	} else {
		outcome.Result, err = run(context.Background(), job, parent.progress)
	}
	if err != nil {
		outcome.Failure = report.Printable(err.Error())
	}
	return parent.send(Event{Outcome: &outcome})
}

type reporter struct {
	mu     sync.Mutex
	events *json.Encoder
}

func (r *reporter) send(event Event) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.events.Encode(event)
}

func (r *reporter) progress(line string) {
	_ = r.send(Event{Progress: report.Printable(line)}) // without a parent we are about to exit
}

// isolateMounts keeps our mounts from the host, and shows runsc the process
// ids of our namespace.
func isolateMounts() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	return unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
}

func run(ctx context.Context, job Job, progress func(string)) (Result, error) {
	unix.Umask(0) // BuildKit counts on getting the modes that it asks for
	// Layers may hold set-user-id programs, so no other user may enter.
	if err := errors.Join(os.MkdirAll(job.Dir, 0o700), os.Chmod(job.Dir, 0o700)); err != nil { //nolint:gosec // a directory
		return Result{}, fmt.Errorf("cannot use the build cache: %w", err)
	}
	temporariesErr := removeIdleTemporaries(job.Dir)
	switch {
	case job.Build == nil:
		return Result{}, errors.Join(temporariesErr, removeCaches(job.Dir))
	case !job.CleanUpSince.IsZero():
		return Result{}, cleanUp(ctx, job)
	case temporariesErr != nil:
		progress("warning: could not clean up after an earlier build: " + temporariesErr.Error())
	}
	return build(ctx, job, progress)
}

func build(ctx context.Context, job Job, progress func(string)) (Result, error) {
	space, err := openWorkspace(ctx, job.Dir, job.Build.CacheWait, progress)
	if err != nil {
		return Result{}, fmt.Errorf("cannot use the build cache: %w", err)
	}
	defer space.lock.Close()
	if space.temporary {
		defer os.RemoveAll(space.dir) // if this fails, the next build removes it
	}
	useProxy(job.Build)
	w, ids, err := openCache(ctx, job, space, progress)
	if err != nil {
		return Result{}, err
	}
	if err := w.dropAbandoned(ctx); err != nil {
		progress("warning: could not clean up after an earlier build: " + err.Error())
	}
	result, buildErr := solve(ctx, w, job.Build, progress)
	if err := w.trim(ctx, cacheBudget(job.Build)); err != nil {
		progress("warning: could not trim the build cache: " + err.Error())
	}
	if buildErr != nil {
		return Result{}, explain(buildErr, ids.Single)
	}
	return result, nil
}

// cleanUp removes what a stopped build left. It does nothing if another build has the cache.
func cleanUp(ctx context.Context, job Job) error {
	space := workspace{dir: job.Dir, lock: flock.New(filepath.Join(job.Dir, lockName))}
	if locked, err := space.lock.TryLock(); !locked {
		return err
	}
	defer space.lock.Close()
	w, _, err := openCache(ctx, job, space, func(string) {})
	if err != nil {
		return err
	}
	return errors.Join(w.dropUnfinished(ctx, job.CleanUpSince), w.trim(ctx, cacheBudget(job.Build)))
}

func openCache(ctx context.Context, job Job, space workspace, progress func(string)) (*cacheWorker, userns.Mapping, error) {
	ids, err := userns.CurrentMapping()
	if err != nil {
		return nil, ids, err
	}
	scratch, name := filepath.Join(space.dir, scratchName), cachePrefix+ids.Key
	if err := useScratch(scratch); err != nil {
		return nil, ids, fmt.Errorf("cannot use the build cache: %w", err)
	}
	if err := resetIfDamaged(filepath.Join(space.dir, name), state.Home(filepath.Dir(job.Dir)), progress); err != nil {
		return nil, ids, fmt.Errorf("cannot use the build cache: %w\nRemove it with `sandpit disk free --all`", err)
	}
	w, err := openWorker(ctx, filepath.Join(space.dir, name), scratch, sharedBases(filepath.Join(job.Dir, name)), job.Build, progress)
	if err != nil {
		return nil, ids, fmt.Errorf("cannot open the build cache: %w\nIf it is damaged, remove %s", err, job.Dir)
	}
	return w, ids, nil
}

// cacheBudget prefers the user's setting, which the parent has checked, to the builder's own.
func cacheBudget(build *Build) int64 {
	if budgets, err := state.ReadBudgets(); err == nil && os.Getenv(state.BuildCacheBudgetVariable) != "" {
		return budgets.BuildCache
	}
	return build.CacheBudget
}

// useScratch empties dir and sends all temporary files there, where the next
// build finds those of a killed one.
func useScratch(dir string) error {
	return errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700), os.Setenv("TMPDIR", dir), mount.SetTempMountLocation(dir))
}

// removeCaches waits for the lock. It keeps the lock file, since others may be waiting on it. The parent ends the wait by killing us.
func removeCaches(dir string) error {
	lock := flock.New(filepath.Join(dir, lockName))
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if name := entry.Name(); name == scratchName || strings.HasPrefix(name, cachePrefix) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, name)))
		}
	}
	return err
}
