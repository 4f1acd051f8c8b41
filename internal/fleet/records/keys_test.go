package records

import (
	"errors"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/fleet/database"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/postgres"
)

// command returns the keys as one run of `sandpit keys` has them.
func command(t *testing.T, url string) *auth.Keys {
	return auth.KeysIn(NewMirror(connect(t, url)).Keys())
}

func TestKeysReachEveryProcess(t *testing.T) {
	url := postgres.Database(t)
	gateway := follow(t, url)
	keys := auth.KeysIn(gateway.Keys())
	key := testkit.Must(command(t, url).Create("ci", nil))(t)
	if listed := testkit.Must(command(t, url).List())(t); len(listed) != 1 || listed[0].ID != key.ID {
		t.Errorf("listed %v", listed)
	}
	if testkit.Must(keys.Rotate("ci"))(t); !keys.Exists(key.ID, 1) || gateway.Keys().IsGone(key.ID) {
		t.Error("a process does not see its own rotation")
	}
	testkit.Must(command(t, url).Revoke("ci"))(t)
	if gateway.want(t, nil); keys.Exists(key.ID, 1) || !gateway.Keys().IsGone(key.ID) {
		t.Error("the revoked key is still there")
	}
	if err := gateway.Keys().Remove(key.ID); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("removing it again: %v", err)
	}

	var audited []string
	for _, taker := range []*auth.Keys{keys, command(t, url)} {
		testkit.Check(t, taker.TakeChanges(func(change auth.Change) { audited = append(audited, change.Operation) }))
	}
	if !slices.Equal(audited, []string{"CreateKey", "RotateKey", "RevokeKey"}) {
		t.Errorf("audited %v", audited)
	}
	if n := count(t, gateway.db, `turns`); n != 0 {
		t.Errorf("%d leases outlast their commands", n)
	}
}

func TestRacingCommandsMakeOneKeyOfAName(t *testing.T) {
	url := postgres.Database(t)
	var commands sync.WaitGroup
	var made atomic.Int32
	for _, keys := range []*auth.Keys{command(t, url), command(t, url), command(t, url), command(t, url)} {
		commands.Go(func() {
			if _, err := keys.Create("ci", nil); err != nil {
				testkit.Contains(t, err.Error(), "already a key named ci")
			} else {
				made.Add(1)
			}
		})
	}
	if commands.Wait(); made.Load() != 1 {
		t.Errorf("%d keys were made", made.Load())
	}
}

func TestLostLockCannotBringBackAKey(t *testing.T) {
	db := connect(t, postgres.Database(t))
	stalled, other := NewMirror(db).Keys(), NewMirror(db).Keys()
	defer testkit.Must(stalled.Lock())(t)()
	testkit.Check(t, stalled.Write("id", []byte("first")))
	testkit.Check(t, stalled.Write("id", []byte("second")))
	testkit.Check(t, other.Remove("id"))
	if err := stalled.Write("id", []byte("third")); !errors.Is(err, errKeysChanged) {
		t.Errorf("got %v", err)
	}
}

func TestKeysDuringAnOutage(t *testing.T) {
	server := postgres.Start(t)
	m := NewMirror(connect(t, server.URL))
	testkit.Check(t, m.Keys().Write("id", []byte("key")))
	server.Stop()
	testkit.Eventually(t, "the outage is noticed", m.db.IsDown)
	if _, err := m.Refresh(t.Context()); !errors.Is(err, database.ErrDown) {
		t.Errorf("refreshing: %v", err)
	}
	testkit.Must(m.Keys().Read("id"))(t)

	m.keys.confirm(time.Now().Add(-keyGrace))
	if _, err := m.Keys().Read("id"); !errors.Is(err, database.ErrDown) || m.Keys().IsGone("id") || m.Keys().IsGone("unknown") {
		t.Errorf("after the grace: %v", err)
	}
	server.Restart()
	testkit.Eventually(t, "the return is noticed", func() bool { return !m.db.IsDown() })
	testkit.Must(m.Keys().Read("id"))(t)
}
