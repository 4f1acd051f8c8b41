package database

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/postgres"
	"github.com/sandpit/sandpit/internal/util/fault"
)

func withTable(t *testing.T, url string) *DB {
	t.Helper()
	return mustOpen(t, url, release(t, "1_a.sql", "CREATE TABLE a (n int PRIMARY KEY); INSERT INTO a VALUES (1)"))
}

func wantDown(t *testing.T, err error) {
	t.Helper()
	if refusal, ok := err.(*fault.Error); !ok || !errors.Is(err, ErrDown) || refusal.Kind != fault.Unavailable || refusal.Message != downMessage {
		t.Fatalf("got %v, want ErrDown", err)
	}
}

// useEveryConnection fills the pool, and fails if any of its connections is broken.
func useEveryConnection(t *testing.T, db *DB) {
	t.Helper()
	testkit.Check(t, db.Do(t.Context(), func(ctx context.Context, pool *pgxpool.Pool) error {
		for range defaultPoolSize {
			conn, err := pool.Acquire(ctx)
			if err != nil {
				return err
			}
			defer conn.Release()
			if _, err := conn.Exec(ctx, `SELECT FROM a`); err != nil {
				return err
			}
		}
		return nil
	}))
}

func TestOutageAndReturn(t *testing.T) {
	server := postgres.Start(t)
	db := withTable(t, server.URL)
	for _, outage := range []struct{ begin, end func() }{{server.Stop, server.Restart}, {server.Pause, server.Resume}} {
		useEveryConnection(t, db)
		outage.begin()
		err := run(t.Context(), db, `SELECT FROM a`)
		wantDown(t, err)
		if strings.Contains(err.Error(), errTimeout.Error()) {
			t.Errorf("a call under way was left to time out: %v", err)
		}
		testkit.Eventually(t, "the outage is noticed", db.IsDown)
		wantDown(t, db.InTransaction(t.Context(), func(context.Context, pgx.Tx) error { return errors.New("it was called") }))

		outage.end()
		testkit.Eventually(t, "the return is noticed", func() bool { return !db.IsDown() })
		useEveryConnection(t, db)
	}
}

func TestConnectionsThatTheServerEndedAreDropped(t *testing.T) {
	url := postgres.Database(t)
	db := withTable(t, url)
	useEveryConnection(t, db)
	admin := testkit.Must(pgx.Connect(t.Context(), url))(t)
	defer hangUp(admin)
	testkit.Must(admin.Exec(t.Context(), `
		SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'sandpit'
		GROUP BY pid, backend_start ORDER BY backend_start DESC`))(t)
	testkit.Eventually(t, "the pool is emptied", func() bool { return db.current.Load().pool.Stat().TotalConns() == 0 })
	useEveryConnection(t, db)
}

func TestReadOnlyServerIsDown(t *testing.T) {
	server := postgres.Start(t)
	db := withTable(t, server.URL)
	testkit.Check(t, run(t.Context(), db, `ALTER SYSTEM SET default_transaction_read_only = on`))
	_ = run(t.Context(), db, `SELECT pg_reload_conf()`) // the outage may cut it short
	testkit.Eventually(t, "the outage is noticed", db.IsDown)
	testkit.Contains(t, fmt.Sprint(run(t.Context(), db, `SELECT`)), "read only")
}

func TestOtherErrorsPassThrough(t *testing.T) {
	db := withTable(t, postgres.Database(t))
	err := run(t.Context(), db, `INSERT INTO a VALUES (1)`)
	if !Violates(err, "a_pkey") || Violates(err, "b_pkey") || errors.Is(err, ErrDown) {
		t.Errorf("a duplicate: %v", err)
	}

	refusal := errors.New("no")
	err = db.InTransaction(t.Context(), func(ctx context.Context, tx pgx.Tx) error {
		testkit.Must(tx.Exec(ctx, `INSERT INTO a VALUES (2)`))(t)
		return refusal
	})
	if rows := lines(t, db, `SELECT n::text FROM a`); err != refusal || rows != "1" {
		t.Errorf("a refused transaction gave %v, and left %q", err, rows)
	}

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if err := run(cancelled, db, `SELECT`); !errors.Is(err, context.Canceled) || errors.Is(err, ErrDown) {
		t.Errorf("a cancelled call: %v", err)
	}
	db.Close()
	wantDown(t, run(t.Context(), db, `SELECT`))
}

func TestStalledTransactionLosesItsLocks(t *testing.T) {
	t.Parallel()
	db := withTable(t, postgres.Database(t))
	wantDown(t, db.InTransaction(t.Context(), func(ctx context.Context, tx pgx.Tx) error {
		testkit.Must(tx.Exec(ctx, `UPDATE a SET n = 2`))(t)
		testkit.Check(t, run(t.Context(), db, `UPDATE a SET n = n + 10`))
		return nil
	}))
	if got := lines(t, db, `SELECT n::text FROM a`); got != "11" {
		t.Errorf("n is %s", got)
	}
}

func TestErrorsHoldNoPassword(t *testing.T) {
	for _, url := range []string{
		"postgres://user:hunter2@127.0.0.1:1/db",
		"postgres://user@127.0.0.1:1/db?password=hunter2",
		"postgres://user:hunter2@127.0.0.1:port/db",
		"postgres://user:hunter2%zz@127.0.0.1:1/db",
		"postgres://user:hunter2@127.0.0.1:1/db?sslmode=maybe",
		"postgres://user:hunter2@127.0.0.1:1/db?sslmode=verify-full&sslrootcert=/missing",
		"mysql://user:hunter2@127.0.0.1:1/db",
	} {
		if _, err := Open(t.Context(), url, quiet); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", url, err)
		}
	}
	// Punctuation that should have been encoded.
	for _, password := range []string{"1/hunter2", "a@hunter2", "1?hunter2=", "1?a=hunter2", "1#hunter2", "a@hunter2/b"} {
		config, err := parseURL("postgres://user:" + password + "@127.0.0.1:1/db")
		if err != errBadURL && (err != nil || config.ConnConfig.Password != password) {
			t.Errorf("%s: %v", password, err)
		}
	}
}

func TestPoolSize(t *testing.T) {
	for url, want := range map[string]int32{"postgres://127.0.0.1/db": 10, "postgresql://127.0.0.1/db?pool_max_conns=3": 3} {
		if got := testkit.Must(parseURL(url))(t).MaxConns; got != want {
			t.Errorf("%s: %d connections, want %d", url, got, want)
		}
	}
}

func TestText(t *testing.T) {
	if ordinary := `naïve \x00 100% �`; Text(ordinary) != ordinary {
		t.Errorf("ordinary text became %q", Text(ordinary))
	}
	pieces, sources := []string{"", "\x00", "\x1a", "00", "1a", "ff", "\xff", "\xc3", "\xa9", "�"}, map[string]string{}
	for _, a := range pieces {
		for _, b := range pieces {
			for _, c := range pieces {
				source, text := a+b+c, Text(a+b+c)
				if other, taken := sources[text]; taken && other != source {
					t.Errorf("%q and %q are both %q", source, other, text)
				}
				if !utf8.ValidString(text) || strings.Contains(text, "\x00") {
					t.Errorf("%q became %q", source, text)
				}
				sources[text] = source
			}
		}
	}
}
