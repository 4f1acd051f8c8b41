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
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/gvisor/runsc"
	"github.com/sandpit/sandpit/internal/runtime/host/guestdir"
	"github.com/sandpit/sandpit/internal/runtime/manifest"
)

func (r *Runtime) Adopt(ctx context.Context, id string) (runtime.Savable, error) {
	dir := filepath.Join(guestsDir(r.dir), id)
	sentry, err := runsc.Find(dir)
	if errors.Is(err, runsc.ErrGone) {
		return r.adoptEnded(dir)
	} else if err != nil {
		return nil, err
	}
	g, err := r.attach(dir, sentry, sentry.GatewayEnd)
	if err != nil {
		sentry.Detach()
		return nil, err
	}
	if err := g.recover(ctx); err != nil {
		g.Detach()
		sentry.Detach()
		return nil, fmt.Errorf("taking over the guest in %s: %w", dir, err)
	}
	g.adopted = true
	g.noteSharing()
	go g.awaitEnd()
	return g, nil
}

// adoptEnded returns a guest whose last lines and exit code are still to be read.
func (r *Runtime) adoptEnded(dir string) (runtime.Savable, error) {
	g, err := r.attach(dir, runsc.Ended(dir), func() (*os.File, error) {
		unused, link, err := egress.NewLink()
		unused.Close()
		return link, err
	})
	if err != nil {
		return nil, guestdir.Lost(dir, err)
	}
	g.endedBeforeAdoption = true
	return g, nil
}

func (r *Runtime) attach(dir string, sentry *runsc.Sentry, openLink func() (*os.File, error)) (*Guest, error) {
	var m guestConfig
	if err := manifest.ReadJSON(filepath.Join(dir, configFile), &m); err != nil {
		return nil, err
	}
	link, err := openLink()
	if err != nil {
		return nil, err
	}
	defer link.Close()
	return r.newGuest(dir, m, sentry, link)
}

// recover undoes whatever the earlier process was in the middle of.
func (g *Guest) recover(ctx context.Context) error {
	if err := g.resumeAdopted(ctx); err != nil {
		return err
	}
	_ = g.HangUp(ctx) // otherwise the init keeps connections that have no other end
	return g.sentry.StartForwarding(ctx)
}

func (r *Runtime) Discard(id string) error {
	_, err := guestdir.Clear(filepath.Join(guestsDir(r.dir), id))
	return err
}

func (r *Runtime) Cleanup(guests, snapshots []string) error {
	_, failure := guestdir.ClearAll(guestsDir(r.dir), guests)
	needed := []string{r.programs.id}
	for _, id := range guests {
		var m guestConfig
		if manifest.ReadJSON(filepath.Join(guestsDir(r.dir), id, configFile), &m) != nil {
			return failure // it may be restored, and nothing says which programs it would need
		}
		needed = append(needed, m.Programs)
	}
	for _, dir := range snapshots {
		m, err := manifest.Read[guestConfig](dir)
		if err != nil {
			return failure // as above
		}
		needed = append(needed, m.Config.Programs)
	}
	entries, _ := os.ReadDir(programsDir(r.dir)) // it need not exist
	for _, entry := range entries {
		if !slices.Contains(needed, entry.Name()) {
			failure = errors.Join(failure, os.RemoveAll(filepath.Join(programsDir(r.dir), entry.Name())))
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
