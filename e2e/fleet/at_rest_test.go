//go:build linux

package fleet

import (
	"testing"

	"github.com/sandpit/sandpit/e2e/fleet/history"
	"github.com/sandpit/sandpit/e2e/fleet/ledger"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestIdlenessAndExpiry(t *testing.T) {
	s := newSite(t, 1)
	g, first := s.gateways[0], s.addWorker()
	s.deploy()
	idle, expiring := g.run(wire.Launch{IdleSeconds: 60}), g.run(wire.Launch{})
	g.change(history.Suspend, expiring)
	testkit.Must(g.extend(s.soon(), expiring, 5))(t)
	t.Parallel() // the shortest idle time is a minute, which passes during the chaos

	testkit.Contains(t, g.await(expiring, history.Terminated).Reason, "lifetime")
	g.await(idle, history.Suspended)
	second := s.addWorker()
	testkit.Check(t, first.Stop(s.soon()))
	if chain := g.mustWrite(idle); len(chain.Notes(ledger.Resume)) != 1 || s.holder(idle) != second {
		t.Errorf("a request woke it on %s, with %+v", s.holder(idle).Name, chain)
	}
	s.wantNoneRanTwice()
}
