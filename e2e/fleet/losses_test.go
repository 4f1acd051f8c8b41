//go:build linux

package fleet

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/sandpit/sandpit/e2e/fleet/history"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestLostWorkers(t *testing.T) {
	t.Parallel()
	s := newSite(t, 1, "--lost-after", "10s")
	g, w := s.gateways[0], s.addWorker()
	s.deploy()
	running, suspended := g.run(wire.Launch{}), g.run(wire.Launch{})
	g.change(history.Suspend, suspended)
	wantLost := func(vm *microVM) {
		t.Helper()
		if reason := g.await(vm, history.Terminated).Reason; reason != history.WorkerLost {
			t.Errorf("%s ended with %q", vm.ID, reason)
		}
	}
	callOut := func(ctx context.Context) error {
		_, err := g.invoke(ctx, running, "/call", "")
		return err
	}

	// A worker that cannot call, and still answers, is kept. Its guests have no network meanwhile.
	testkit.Check(t, callOut(s.soon()))
	heal := w.out.begin(cut)
	s.eventually("the guest is cut off", func(ctx context.Context) error {
		if callOut(ctx) == nil {
			return errors.New("it still calls out")
		}
		return nil
	})
	g.mustWrite(running)
	heal()
	s.eventually("the guest calls out again", callOut)

	// One that is given up runs its guests on in silence, and kills them when it returns.
	testkit.Must(g.invoke(s.soon(), running, "/beacon", ""))(t)
	calls := s.witness.calls.Load()
	s.until("the beacon is heard", func() bool { return s.witness.calls.Load() > calls })
	heal = w.paths().begin(hold)
	wantLost(running)
	s.awaitLog(w.Member, "guests can reach nothing", 2)
	s.until("the beacon is silent", func() bool {
		calls = s.witness.calls.Load()
		time.Sleep(time.Second)
		return s.witness.calls.Load() == calls
	})
	if len(w.Guests()) == 0 {
		t.Error("the worker killed its guest before it knew")
	}
	heal()
	s.awaitNoGuests(w)
	running = g.run(wire.Launch{})
	if late := s.witness.calls.Load() - calls; late > 0 {
		t.Errorf("a terminated MicroVM called out %d times", late)
	}

	// A machine goes, with all its files.
	g.change(history.Resume, suspended)
	g.mustWrite(suspended)
	g.change(history.Suspend, suspended)
	testkit.Check(t, w.Destroy())
	s.addWorker()
	wantLost(running)
	_, err := g.write(s.soon(), running, "late")
	testkit.Contains(t, fmt.Sprint(err), "502")
	g.change(history.Resume, suspended)
	g.mustWrite(suspended)
	s.wantNoneRanTwice()
}
