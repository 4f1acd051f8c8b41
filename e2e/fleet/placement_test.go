//go:build linux

package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	sdk "github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
	"github.com/jackc/pgx/v5"

	"github.com/sandpit/sandpit/e2e/fleet/history"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestPlacement(t *testing.T) {
	t.Parallel()
	s := newSite(t, 1)
	g, builder := s.gateways[0], s.addWorker("--role", "build")
	s.deploy()
	wantNoCapacity(g, "no worker that takes MicroVMs")

	full := s.addWorker("--role", "run", "--memory-reserve", "100000000")
	wantNoCapacity(g, "memory")
	warm := s.addWorker("--role", "run")
	suspended := wantFallOver(s, full, warm)
	g.change(history.Suspend, suspended)
	testkit.Check(t, full.Stop(s.soon()))

	// The new worker stays cold, since it can fetch nothing.
	before, thaw := s.bucket.replied.Load(), s.bucket.begin(hold)
	cold := s.addWorker("--role", "run")
	wantLaunchesOn(s, warm)
	thaw()
	testkit.Check(t, warm.Stop(s.soon()))

	g.run(wire.Launch{})
	whole := s.bucket.replied.Load() - before
	wantFetch := func(what string, limit int64, do func()) {
		t.Helper()
		before := s.bucket.replied.Load()
		do()
		if fetched := s.bucket.replied.Load() - before; fetched > limit {
			t.Errorf("%s fetched %d bytes, and the first launch %d", what, fetched, whole)
		}
	}
	wantFetch("a resume from elsewhere", whole/2, func() { g.change(history.Resume, suspended) })
	g.change(history.Suspend, suspended)
	testkit.Check(t, cold.PowerOff())
	s.start(cold.Member)
	wantFetch("a launch and a resume after a reboot", whole/100, func() {
		g.change(history.Terminate, g.run(wire.Launch{}))
		g.change(history.Resume, suspended)
	})
	g.mustWrite(suspended)
	g.change(history.Terminate, suspended)
	testkit.Check(t, cold.Stop(s.soon()))

	wantFeaturesDecide(s, builder)
}

// wantNoCapacity asks until the workers refuse at once. One that is still fetching the image can refuse only later.
func wantNoCapacity(g *gateway, why string) {
	t := g.site.t
	t.Helper()
	g.site.eventually("a launch is refused", func(ctx context.Context) error {
		before := len(g.list())
		launched, err := g.api.RunMicrovm(ctx, &sdk.RunMicrovmInput{ImageIdentifier: &image})
		if err == nil {
			testkit.Contains(t, g.await(&microVM{ID: *launched.MicrovmId}, history.Terminated).Reason, history.NoWorker)
		}
		if _, ok := errors.AsType[*types.InsufficientCapacityException](err); !ok || !strings.Contains(err.Error(), why) {
			return fmt.Errorf("it gave %v, want %q", err, why)
		}
		if len(g.list()) != before {
			t.Error("a launch that was refused is listed")
		}
		return nil
	})
}

// wantFallOver withholds the heartbeats of the worker that has room, so that it is tried last.
func wantFallOver(s *site, full, roomy *worker) (vm *microVM) {
	g := s.gateways[0]
	g.change(history.Terminate, g.run(wire.Launch{}))
	heal := roomy.out.begin(cut)
	s.eventually("a launch falls over", func(ctx context.Context) (err error) {
		if len(query(s, pgx.RowTo[string], "SELECT id FROM workers WHERE heard_at < now() - interval '7 seconds'")) == 0 {
			return errors.New("every worker is heard")
		}
		if vm, err = g.launch(ctx, wire.Launch{}); err != nil {
			return err
		}
		if offers := s.events(vm.ID); offers[0].Worker != full.id() || s.holder(vm) != roomy {
			return errors.Join(fmt.Errorf("it was offered as %v", offers), g.ask(s.soon(), history.Terminate, vm))
		}
		return nil
	})
	heal()
	g.await(vm, history.Running)
	g.mustWrite(vm)
	return vm
}

// wantLaunchesOn wants several in a row, by which time that worker is the busiest.
func wantLaunchesOn(s *site, w *worker) {
	g := s.gateways[0]
	s.eventually("launches go to "+w.Name, func(ctx context.Context) error {
		for range 4 {
			vm, err := g.launch(ctx, wire.Launch{})
			if err != nil {
				return err
			}
			defer g.change(history.Terminate, vm)
			if holder := s.holder(vm); holder != w {
				return errors.New("one went to " + holder.Name)
			}
			g.await(vm, history.Running)
		}
		return nil
	})
}

func wantFeaturesDecide(s *site, builder *worker) {
	g := s.gateways[0]
	_, features := builder.joined()
	if !slices.Contains(features, "avx2") {
		s.t.Log("this processor has no avx2 to hide")
		return
	}
	fewer := "--cpu-features=" + strings.Join(slices.DeleteFunc(features, func(name string) bool { return name == "avx2" }), ",")
	older := s.addWorker("--role", "run", fewer)
	wantNoCapacity(g, "--cpu-features")

	testkit.Check(s.t, builder.Stop(s.soon()))
	builder.Flags = append(builder.Flags, fewer)
	s.start(builder.Member)
	s.deploy("--force")
	vm := g.run(wire.Launch{})
	newer := s.addWorker("--role", "run")
	testkit.Check(s.t, older.Stop(s.soon()))
	if g.mustWrite(vm); s.holder(vm) != newer {
		s.t.Errorf("it moved to %s", s.holder(vm).Name)
	}
}
