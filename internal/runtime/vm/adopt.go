//go:build linux

package vm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/host/guestdir"
	"github.com/sandpit/sandpit/internal/runtime/host/process"
	"github.com/sandpit/sandpit/internal/runtime/manifest"
	"github.com/sandpit/sandpit/internal/runtime/vm/qemu"
)

// Adopt implements [runtime.Adopter]. A machine whose app has exited is still there, with its last lines.
func (r *Runtime) Adopt(ctx context.Context, id string) (runtime.Savable, error) {
	dir := filepath.Join(r.options.Dir, id)
	machine, gatewayEnd, err := qemu.Adopt(dir)
	if errors.Is(err, process.ErrGone) {
		return nil, guestdir.Lost(dir, err)
	} else if err != nil {
		return nil, err
	}
	defer gatewayEnd.Close()
	g, err := r.attach(ctx, dir, machine, gatewayEnd)
	if err != nil {
		machine.Close()
		machine.Detach()
		return nil, err
	}
	go g.awaitEnd()
	return g, nil
}

func (r *Runtime) attach(ctx context.Context, dir string, machine *qemu.Machine, gatewayEnd *os.File) (*Guest, error) {
	var m guestConfig
	if err := manifest.ReadJSON(filepath.Join(dir, configFile), &m); err != nil {
		return nil, err
	}
	g, err := r.newGuest(dir, m, machine, gatewayEnd)
	if err != nil {
		return nil, err
	}
	// This undoes whatever the earlier process was in the middle of.
	if err := g.steps.Do(ctx, func() error { return g.resume(true) }); err != nil {
		g.disconnect()
		return nil, fmt.Errorf("taking over the guest in %s: %w", dir, err)
	}
	return g, nil
}

func (r *Runtime) Discard(id string) error {
	_, err := guestdir.Clear(filepath.Join(r.options.Dir, id))
	return err
}

// Cleanup implements [runtime.Adopter]. Snapshots need nothing outside their own directories.
func (r *Runtime) Cleanup(guests, _ []string) error {
	_, err := guestdir.ClearAll(r.options.Dir, guests)
	return err
}

// Clear ends the guests that a dead process left in a runtime's directory, and says how many ran.
func Clear(dir string) (ended int, err error) {
	if ended, err = guestdir.ClearAll(dir, nil); err != nil {
		return ended, err
	}
	return ended, os.RemoveAll(dir)
}
