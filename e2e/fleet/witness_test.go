//go:build linux

package fleet

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sandpit/sandpit/e2e/fleet/history"
	"github.com/sandpit/sandpit/e2e/fleet/ledger"
	"github.com/sandpit/sandpit/internal/testkit"
)

// witness stands for a server on the internet. Guests reach it without any gateway, so it hears those that the fleet does not.
type witness struct {
	url   string
	calls atomic.Int64
	// slowest, in nanoseconds, bounds how long it holds up a hook.
	slowest atomic.Int64

	mu     sync.Mutex
	chains []ledger.Chain
}

var witnesses atomic.Int64

func newWitness(t *testing.T) *witness {
	ip := fmt.Sprint("203.0.113.", 1+witnesses.Add(1)%250)
	testkit.AddRemoteAddress(t, ip)
	listener := testkit.Must(net.Listen("tcp", ip+":0"))(t)
	w, mux := &witness{url: "http://" + listener.Addr().String()}, http.NewServeMux()
	mux.HandleFunc("/call", func(http.ResponseWriter, *http.Request) { w.calls.Add(1) })
	mux.HandleFunc("/chain", func(rw http.ResponseWriter, r *http.Request) {
		var chain ledger.Chain
		if err := json.NewDecoder(r.Body).Decode(&chain); err != nil {
			http.Error(rw, err.Error(), http.StatusBadRequest)
			return
		}
		w.hear(chain)
		time.Sleep(time.Duration(rand.Int64N(1 + w.slowest.Load())))
	})
	server := &http.Server{Handler: mux}
	go func() { _ = server.Serve(listener) }() // it ends when it is closed
	t.Cleanup(func() { server.Close() })
	return w
}

func (w *witness) hear(chain ledger.Chain) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.chains = append(w.chains, chain)
}

func (w *witness) heard() []ledger.Chain {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.chains)
}

// ownersSQL notes each MicroVM that is given to a worker, and each worker that is given up. No API tells either, and a
// gateway that is killed may not log it.
const ownersSQL = `
	CREATE TABLE test_events (id text, worker text, at timestamptz DEFAULT clock_timestamp());
	CREATE FUNCTION test_placed() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
		INSERT INTO test_events SELECT NEW.id, NEW.worker WHERE NEW.worker IS NOT NULL AND NEW.worker IS DISTINCT FROM OLD.worker;
		RETURN NULL;
	END $$;
	CREATE FUNCTION test_lost() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
		INSERT INTO test_events VALUES ('', NEW.id);
		RETURN NULL;
	END $$;
	CREATE TRIGGER test_placed AFTER INSERT OR UPDATE OF worker ON microvms FOR EACH ROW EXECUTE FUNCTION test_placed();
	CREATE TRIGGER test_lost AFTER UPDATE OF lost ON workers FOR EACH ROW WHEN (NEW.lost) EXECUTE FUNCTION test_lost();`

func (s *site) watchOwners() {
	conn := testkit.Must(pgx.Connect(s.soon(), s.Database.URL))(s.t)
	defer conn.Close(s.soon())
	testkit.Must(conn.Exec(s.soon(), ownersSQL))(s.t)
}

func query[T any](s *site, scan pgx.RowToFunc[T], sql string, args ...any) []T {
	s.t.Helper()
	ctx := s.soon()
	conn := testkit.Must(pgx.Connect(ctx, s.Database.URL))(s.t)
	defer conn.Close(ctx)
	rows, _ := conn.Query(ctx, sql, args...) // CollectRows has its error
	return testkit.Must(pgx.CollectRows(rows, scan))(s.t)
}

// events returns those whose id is like the pattern.
func (s *site) events(pattern string) []history.Event {
	s.t.Helper()
	return query(s, pgx.RowToStructByPos[history.Event], "SELECT * FROM test_events WHERE id LIKE $1 ORDER BY at", pattern)
}

// holder returns the worker that a MicroVM was last given to.
func (s *site) holder(vm *microVM) *worker {
	s.t.Helper()
	events := s.events(vm.ID)
	return s.workers[slices.IndexFunc(s.workers, func(w *worker) bool { return w.id() == events[len(events)-1].Worker })]
}
