//go:build linux

package vm

import (
	"cmp"
	"context"
	"errors"

	"github.com/sandpit/sandpit/internal/guest"
)

func (g *Guest) Freeze(ctx context.Context) error {
	return g.steps.Do(ctx, func() error {
		err := g.pause()
		if err == nil {
			g.memory.SetIdle()
		}
		return err
	})
}

// pause is a step of g.steps. The app is frozen first, so that it next runs only after a thaw.
func (g *Guest) pause() error {
	g.halted.Store(true)
	g.following = false
	g.outputGeneration.Add(1)
	if err := g.call(g.alive, guest.MachineRequest{Op: guest.OpFreeze}); err != nil {
		return err
	}
	return g.machine.Pause()
}

func (g *Guest) Snapshot(ctx context.Context, dir string) error {
	err := g.steps.Do(ctx, func() error {
		// This is within the step, because otherwise it could arrive after a Continue and cut new connections.
		_ = g.HangUp(g.alive) // a restore cuts them in any case
		if err := cmp.Or(g.pause(), context.Cause(ctx)); err != nil {
			return err
		}
		return g.save(ctx, dir)
	})
	if err != nil && ctx.Err() == nil {
		return errors.Join(err, g.Continue(ctx))
	}
	return err
}

func (g *Guest) Standby(ctx context.Context) error {
	return g.steps.Do(ctx, func() error {
		g.standby = true
		g.gateway.Reset()
		g.memory.SetIdle()
		return nil
	})
}

func (g *Guest) Continue(ctx context.Context) error {
	return g.steps.Do(ctx, func() error {
		if err := g.memory.Claim(); err != nil {
			return err
		}
		if g.halted.Load() {
			if err := g.resume(g.standby); err != nil {
				return err
			}
		}
		if g.following || g.print.Load() == nil {
			return nil
		}
		return g.followOutput()
	})
}

// resume undoes pause. It is a step of g.steps.
func (g *Guest) resume(cut bool) error {
	if err := g.machine.Resume(); err != nil {
		return err
	}
	if err := g.thaw(g.alive, cut); err != nil {
		return err
	}
	g.standby = false
	g.halted.Store(false)
	return nil
}
