//go:build linux

package gvisor

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/runtime/gvisor/runsc"
)

// pausedFile is for the gVisor of February 2026, which counts pauses, cannot be asked for the count, and crashes on one
// Resume too many. The file is there from just before such a guest is paused until just after it continues.
const pausedFile = "paused"

// pause halts the guest's processes. It is a step of g.steps, and a repeat is safe.
func (g *Guest) pause() error {
	g.halted.Store(true)
	if err := g.sentry.Pause(context.Background()); !errors.Is(err, runsc.ErrCountsPauses) {
		return err
	}
	if g.countedPause {
		return nil
	}
	if err := os.WriteFile(filepath.Join(g.dir, pausedFile), nil, 0o600); err != nil {
		return err
	}
	err := g.sentry.AddPause(context.Background())
	g.countedPause = err == nil
	return err
}

// resume undoes pause. It is a step of g.steps, and a repeat is safe.
func (g *Guest) resume() error {
	if err := g.sentry.Resume(context.Background()); !errors.Is(err, runsc.ErrCountsPauses) {
		return err
	}
	if g.countedPause {
		if err := g.sentry.RemovePause(context.Background()); err != nil {
			return err
		}
		g.countedPause = false
	}
	_ = os.Remove(filepath.Join(g.dir, pausedFile)) // resumeAdopted does not rely on the file alone
	return nil
}

// resumeAdopted is resume for a guest that another process may have paused.
func (g *Guest) resumeAdopted(ctx context.Context) error {
	if err := g.sentry.Resume(ctx); !errors.Is(err, runsc.ErrCountsPauses) {
		return err
	}
	marker := filepath.Join(g.dir, pausedFile)
	if _, err := os.Stat(marker); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	// The sentry has just answered, so if the init does not answer, the guest is paused.
	paused := g.HangUp(ctx) != nil
	return g.steps.Do(ctx, func() error {
		// The file is removed first. Otherwise a second Adopt could resume it again while this one waits for a checkpoint to end.
		if err := os.Remove(marker); err != nil || !paused {
			return err
		}
		if err := g.sentry.RemovePause(context.Background()); err != nil {
			return errors.Join(err, os.WriteFile(marker, nil, 0o600))
		}
		return nil
	})
}
