package records

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandpit/sandpit/internal/fleet/database"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/postgres"
)

func TestTurnsExclude(t *testing.T) {
	url := postgres.Database(t)
	db, key := connect(t, url), strings.Repeat("long \x00", 5000)
	var callers errgroup.Group
	var holders atomic.Int32
	for _, gateway := range []*Turns{NewTurns(db), NewTurns(connect(t, url)), NewTurns(connect(t, url))} {
		for range 30 {
			callers.Go(func() error {
				end, err := gateway.Take(key)
				if err != nil {
					return err
				}
				defer end()
				defer holders.Add(-1)
				if holders.Add(1) != 1 {
					return errors.New("two calls have the turn")
				}
				time.Sleep(time.Millisecond)
				return nil
			})
		}
	}
	testkit.Check(t, callers.Wait())
	testkit.Eventually(t, "the lease is gone", func() bool { return count(t, db, `turns`) == 0 })
}

func TestHeldTurnsUseNoConnection(t *testing.T) {
	gateway := NewTurns(connect(t, postgres.Database(t)+"&pool_max_conns=1"))
	for _, key := range []string{"a", "b", "c"} {
		defer testkit.Must(gateway.Take(key))(t)()
	}
	if n := count(t, gateway.db, `turns`); n != 3 {
		t.Errorf("%d leases", n)
	}
}

func TestLeaseGoesToItsWaiter(t *testing.T) {
	db := connect(t, postgres.Database(t))
	first, waiter := lease{db, hash("k"), "first"}, lease{db, hash("k"), "waiter"}
	if !testkit.Must(first.claim())(t) || testkit.Must(waiter.claim())(t) || !testkit.Must(first.claim())(t) {
		t.Fatal("the first does not keep the lease")
	}
	if first.release(); count(t, db, `turns WHERE holder = 'waiter'`) != 1 {
		t.Fatal("it was not passed on")
	}
	// The waiter never asks again, as if it had died.
	testkit.Must(NewTurns(db).Take("k"))(t)()
}

func TestExpiredLeaseIsTaken(t *testing.T) {
	db := connect(t, postgres.Database(t))
	dead := lease{db, hash("k"), "dead"}
	testkit.Must(dead.claim())(t)
	run(t, db, `UPDATE turns SET expires_at = expires_at - $1::interval`, leaseLifetime)
	defer testkit.Must(NewTurns(db).Take("k"))(t)()
	if dead.release(); count(t, db, `turns WHERE expires_at > now()`) != 1 {
		t.Error("the old holder released the new one's lease")
	}
}

func TestWaiterGivesUp(t *testing.T) {
	db := connect(t, postgres.Database(t))
	holder, other := NewTurns(db), NewTurns(db)
	end := testkit.Must(holder.Take("k"))(t)
	for _, waiter := range []*Turns{holder, other} {
		waiter.timeout = 20 * time.Millisecond
		if _, err := waiter.Take("k"); !errors.Is(err, errNoTurn) {
			t.Errorf("got %v", err)
		}
		waiter.timeout = time.Minute
	}
	end()
	for _, gateway := range []*Turns{holder, other} {
		testkit.Must(gateway.Take("k"))(t)()
	}
}

func TestHeldTurnIsRenewedEvenAfterACrash(t *testing.T) {
	server := postgres.Start(t)
	gateway := NewTurns(connect(t, server.URL))
	gateway.renewInterval = 10 * time.Millisecond
	end := testkit.Must(gateway.Take("k"))(t)
	run(t, gateway.db, `UPDATE turns SET expires_at = 'epoch'`)
	isHeld := func() bool { return count(t, gateway.db, `turns WHERE expires_at > now()`) == 1 }
	testkit.Eventually(t, "it is renewed", isHeld)

	server.Stop()
	testkit.Eventually(t, "the outage is noticed", gateway.db.IsDown)
	if _, err := gateway.Take("other"); !errors.Is(err, database.ErrDown) {
		t.Errorf("during the outage: %v", err)
	}
	server.Restart()
	testkit.Eventually(t, "it is claimed again", func() bool { return !gateway.db.IsDown() && isHeld() })
	end()
}
