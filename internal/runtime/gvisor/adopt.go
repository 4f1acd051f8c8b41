//go:build linux

package gvisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/runsc"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/guestdir"
	"github.com/sandpit/sandpit/internal/runtime/manifest"
)

// Adopt implements [runtime.Adopter].
func (r *Runtime) Adopt(ctx context.Context, id string) (runtime.Savable, error) {
	dir := filepath.Join(guestsDir(r.dir), id)
	g, err := r.pickUp(dir)
	if err != nil {
		_, clearErr := guestdir.Clear(dir)
		return nil, errors.Join(fmt.Errorf("%w: %w", runtime.ErrLost, err), clearErr)
	}
	select {
	case <-g.sandbox.Done():
		g.endedUnseen = true
		return g, nil
	default:
		go g.awaitEnd()
	}
	if err := g.recover(ctx); err != nil {
		g.release()
		return nil, fmt.Errorf("%w: %w", runtime.ErrLost, err)
	}
	return g, nil
}

func (r *Runtime) pickUp(dir string) (*Guest, error) {
	var m makeup
	if err := manifest.ReadJSON(filepath.Join(dir, makeupFile), &m); err != nil {
		return nil, err
	}
	var link *os.File
	sandbox, err := runsc.Find(dir)
	if err == nil {
		link, err = sandbox.GatewayEnd()
	} else if errors.Is(err, runsc.ErrGone) { // its last lines and its exit code are still to be read
		var unused *os.File
		sandbox = runsc.Ended(dir)
		unused, link, err = egress.NewLink()
		unused.Close()
	}
	if err != nil {
		return nil, err
	}
	return r.newGuest(dir, m, sandbox, link)
}

// recover undoes whatever the earlier process was in the middle of.
func (g *Guest) recover(ctx context.Context) error {
	paused := filepath.Join(g.dir, pausedFile)
	if _, err := os.Stat(paused); err == nil {
		// gVisor cannot be asked whether it is paused, and a Resume too many kills it.
		if g.Flush(ctx) != nil {
			if err := g.sandbox.Resume(ctx); err != nil {
				return err
			}
		}
		// A checkpoint may still be running.
		if err := errors.Join(os.Remove(paused), g.awaitInit(ctx, restoreTimeout)); err != nil {
			return err
		}
	}
	_ = g.HangUp(ctx) // or the init keeps connections that have no other end
	return g.sandbox.OpenDoor(ctx)
}

// Discard implements [runtime.Adopter].
func (r *Runtime) Discard(id string) error {
	_, err := guestdir.Clear(filepath.Join(guestsDir(r.dir), id))
	return err
}

// Tidy implements [runtime.Adopter].
func (r *Runtime) Tidy(guests, snapshots []string) error {
	_, failure := guestdir.ClearAll(guestsDir(r.dir), guests)
	needed := []string{r.programs.id}
	for _, id := range guests {
		var m makeup
		if manifest.ReadJSON(filepath.Join(guestsDir(r.dir), id, makeupFile), &m) == nil {
			needed = append(needed, m.Programs)
		}
	}
	for _, dir := range snapshots {
		m, err := manifest.Read[makeup](dir)
		if err != nil {
			return failure // it may be mended, and nothing says which programs it would need
		}
		needed = append(needed, m.Makeup.Programs)
	}
	for _, id := range names(programsDir(r.dir)) {
		if !slices.Contains(needed, id) {
			failure = errors.Join(failure, os.RemoveAll(filepath.Join(programsDir(r.dir), id)))
		}
	}
	return failure
}

// Clear ends the guests that a dead process left in a runtime's directory, and says how many ran.
func Clear(dir string) (ended int, err error) {
	if ended, err = guestdir.ClearAll(guestsDir(dir), nil); err != nil {
		return ended, err
	}
	return ended, os.RemoveAll(dir)
}

// names lists a directory, which need not exist.
func names(dir string) []string {
	entries, _ := os.ReadDir(dir)
	list := make([]string, len(entries))
	for i, entry := range entries {
		list[i] = entry.Name()
	}
	return list
}
