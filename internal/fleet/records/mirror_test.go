package records

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"strconv"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/fleet/database"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/postgres"
)

func connect(t *testing.T, url string) *database.DB {
	t.Helper()
	db := testkit.Must(database.Open(t.Context(), url, slog.New(slog.DiscardHandler)))(t)
	t.Cleanup(db.Close)
	return db
}

func run(t *testing.T, db *database.DB, sql string, args ...any) {
	t.Helper()
	testkit.Check(t, exec(t.Context(), db, sql, args...))
}

// count counts the rows of a table, which a condition may follow.
func count(t *testing.T, db *database.DB, from string) (n int) {
	t.Helper()
	testkit.Check(t, db.Do(t.Context(), func(ctx context.Context, pool *pgxpool.Pool) error {
		return pool.QueryRow(ctx, `SELECT count(*) FROM `+from).Scan(&n)
	}))
	return n
}

// A follower is a mirror of records that are numbers.
type follower struct {
	*Mirror

	mu      sync.Mutex
	numbers map[string]int
	applied int
}

func follow(t *testing.T, url string) *follower {
	f := &follower{Mirror: NewMirror(connect(t, url)), numbers: map[string]int{}}
	f.Follow(func(_, key string, record []byte) error {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.applied++
		if record == nil {
			delete(f.numbers, key)
			return nil
		}
		n, err := strconv.Atoi(string(record))
		if err == nil {
			f.numbers[key] = n
		}
		return err
	})
	return f
}

func (f *follower) all() map[string]int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.numbers)
}

func (f *follower) increment(ctx context.Context, key string) (int, error) {
	for {
		revision, err := f.Refresh(ctx)
		if err != nil {
			return 0, err
		}
		n := f.all()[key] + 1
		err = f.Write(revision, "number", key, n, func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.numbers[key] = n
		})
		if !errors.Is(err, catalog.ErrStale) {
			return n, err
		}
	}
}

// store writes a record, and leaves the follower's own numbers as they are.
func (f *follower) store(t *testing.T, key string, record any) {
	t.Helper()
	testkit.Check(t, f.Write(testkit.Must(f.Refresh(t.Context()))(t), "number", key, record, func() {}))
}

func (f *follower) want(t *testing.T, want map[string]int) {
	t.Helper()
	testkit.Must(f.Refresh(t.Context()))(t)
	if got := f.all(); !maps.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestRefreshSeesEveryEarlierCommit(t *testing.T) {
	url := postgres.Database(t)
	mirrors := []*follower{follow(t, url), follow(t, url)}
	var callers errgroup.Group
	for i := range 6 {
		writer, reader := mirrors[i%2], mirrors[1-i%2]
		callers.Go(func() error {
			for range 25 {
				n, err := writer.increment(t.Context(), "n")
				if err == nil {
					_, err = reader.Refresh(t.Context())
				}
				if seen := reader.all()["n"]; err != nil || seen < n {
					return fmt.Errorf("saw %d after %d was stored: %w", seen, n, err)
				}
			}
			return nil
		})
	}
	testkit.Check(t, callers.Wait())
	for _, m := range mirrors {
		m.want(t, map[string]int{"n": 150})
	}
}

func TestOwnWriteIsShownAndNotApplied(t *testing.T) {
	f := follow(t, postgres.Database(t))
	ctx, cancel := context.WithCancel(t.Context())
	var refresher sync.WaitGroup
	refresher.Go(func() {
		for ctx.Err() == nil {
			_, _ = f.Refresh(ctx)
		}
	})
	for range 100 {
		testkit.Must(f.increment(ctx, "odd \x00\xff"))(t)
	}
	cancel()
	refresher.Wait()
	if f.want(t, map[string]int{"odd \x00\xff": 100}); f.applied != 0 {
		t.Errorf("%d of its own writes were applied", f.applied)
	}
}

func TestMirrorBehindTheTombstonesReloads(t *testing.T) {
	url := postgres.Database(t)
	writer, behind := follow(t, url), follow(t, url)
	for _, key := range []string{"kept", "old", "recent"} {
		writer.store(t, key, 1)
	}
	behind.want(t, map[string]int{"kept": 1, "old": 1, "recent": 1})
	writer.store(t, "old", nil)
	run(t, writer.db, `UPDATE records SET changed_at = now() - interval '25 hours'`)
	writer.store(t, "recent", nil)
	writer.store(t, "new", 2)
	testkit.Check(t, Sweep(t.Context(), writer.db))
	if n := count(t, writer.db, `records WHERE record IS NULL`); n != 1 {
		t.Errorf("%d tombstones are left, want the recent one", n)
	}
	behind.want(t, map[string]int{"kept": 1, "new": 2})
	follow(t, url).want(t, map[string]int{"kept": 1, "new": 2})
}

func TestMirrorAheadOfARestoredDatabaseReloads(t *testing.T) {
	f := follow(t, postgres.Database(t))
	testkit.Must(f.increment(t.Context(), "a"))(t)
	testkit.Must(f.increment(t.Context(), "b"))(t)
	run(t, f.db, `DELETE FROM records WHERE revision = 2; UPDATE revision SET latest = 1`)
	f.want(t, map[string]int{"a": 1})
	testkit.Must(f.increment(t.Context(), "a"))(t)
	f.want(t, map[string]int{"a": 2})
}

func TestUnreadableRecordIsNotPassedOver(t *testing.T) {
	url := postgres.Database(t)
	writer, reader := follow(t, url), follow(t, url)
	writer.store(t, "a", "no number")
	writer.store(t, "b", 1)
	for range 2 {
		if _, err := reader.Refresh(t.Context()); !errors.Is(err, strconv.ErrSyntax) || reader.all()["b"] != 1 {
			t.Fatalf("got %v and %v", err, reader.all())
		}
	}
	writer.store(t, "a", 1)
	reader.want(t, map[string]int{"a": 1, "b": 1})
}

func TestRunRefreshes(t *testing.T) {
	url := postgres.Database(t)
	reader := follow(t, url)
	go reader.Run(t.Context())
	follow(t, url).store(t, "a", 1)
	testkit.Eventually(t, "the record is shown", func() bool { return reader.all()["a"] == 1 })
}
