package database

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/postgres"
)

var quiet = slog.New(slog.DiscardHandler)

// release returns the migrations of an imaginary release, from names and contents in turn.
func release(t *testing.T, namesAndSQL ...string) []migration {
	t.Helper()
	files := fstest.MapFS{}
	for pair := range slices.Chunk(namesAndSQL, 2) {
		files["migrations/"+pair[0]] = &fstest.MapFile{Data: []byte(pair[1])}
	}
	return testkit.Must(readMigrations(files))(t)
}

func mustOpen(t *testing.T, url string, steps []migration) *DB {
	t.Helper()
	db := testkit.Must(open(t.Context(), url, quiet, steps))(t)
	t.Cleanup(db.Close)
	return db
}

func run(ctx context.Context, db *DB, sql string) error {
	return db.Do(ctx, func(ctx context.Context, pool *pgxpool.Pool) error {
		_, err := pool.Exec(ctx, sql)
		return err
	})
}

// lines returns the one column of a query.
func lines(t *testing.T, db *DB, sql string) (text string) {
	t.Helper()
	testkit.Check(t, db.Do(t.Context(), func(ctx context.Context, pool *pgxpool.Pool) error {
		rows, _ := pool.Query(ctx, sql)
		all, err := pgx.CollectRows(rows, pgx.RowTo[string])
		text = strings.Join(all, "\n")
		return err
	}))
	return text
}

const describeSchema = `
	SELECT concat_ws(' ', table_name, column_name, udt_name, is_nullable, column_default) FROM information_schema.columns WHERE table_schema = 'public'
	UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'
	UNION ALL SELECT conname || ' ' || pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = 'public'::regnamespace
	ORDER BY 1`

// samples are, by migration, rows to add once it has run, and a query that must find the same after every later one.
var samples = map[int]struct{ insert, query string }{
	1: {
		`INSERT INTO records (kind, key, revision, record) VALUES ('image', 'shop', 1, '{}'); INSERT INTO secrets VALUES ('seal', 'secret')`,
		`SELECT concat_ws(' ', kind, key, revision, record, name, secret) FROM records, secrets`,
	},
	2: {`INSERT INTO bundles (id) VALUES ('bundle')`, `SELECT id FROM bundles`},
	3: {`INSERT INTO versions (bundle, image) VALUES ('bundle', 'shop')`, `SELECT bundle || image FROM versions`},
	4: {`INSERT INTO gateways (id, address, heard_at) VALUES ('a', '127.0.0.1:9101', now())`, `SELECT id || address FROM gateways`},
	5: {`INSERT INTO log_sources (name) VALUES ('shop')`, `SELECT concat(id, name) FROM log_sources`},
}

func TestEveryEarlierSchemaUpgrades(t *testing.T) {
	steps := testkit.Must(readMigrations(migrationFiles))(t)
	fresh := lines(t, mustOpen(t, postgres.Database(t), steps), describeSchema)
	testkit.Contains(t, fresh, "records revision int8 NO")
	for n, last := range steps {
		t.Run(last.Name, func(t *testing.T) {
			url := postgres.Database(t)
			old, before := mustOpen(t, url, steps[:n+1]), map[string]string{}
			for _, step := range steps[:n+1] {
				if sample, found := samples[step.Number]; found {
					testkit.Check(t, run(t.Context(), old, sample.insert))
					before[sample.query] = lines(t, old, sample.query)
				}
			}
			upgraded := mustOpen(t, url, steps)
			if got := lines(t, upgraded, describeSchema); got != fresh {
				t.Errorf("upgraded:\n%s\nfresh:\n%s", got, fresh)
			}
			for query, want := range before {
				if got := lines(t, upgraded, query); got != want || got == "" {
					t.Errorf("%s gives %q, and gave %q", query, got, want)
				}
			}
		})
	}
}

func TestReleasedMigrationsAreNotEdited(t *testing.T) {
	var got strings.Builder
	for _, step := range testkit.Must(readMigrations(migrationFiles))(t) {
		fmt.Fprintf(&got, "%x  %s\n", sha256.Sum256([]byte(step.sql)), step.Name)
	}
	if want := testkit.Must(os.ReadFile("testdata/migrations.sha256"))(t); got.String() != string(want) {
		t.Errorf("Add a line to testdata/migrations.sha256 for a new migration. Never edit one that has been released.\nfound:\n%s\nlisted:\n%s", &got, want)
	}
}

func TestFailedMigrationLeavesNothing(t *testing.T) {
	url := postgres.Database(t)
	steps := release(t, "1_a.sql", "CREATE TABLE a (n int)", "2_b.sql", "CREATE TABLE b (n int); INSERT INTO a VALUES (1); SELECT 1/0")
	_, err := open(t.Context(), url, quiet, steps)
	testkit.Contains(t, fmt.Sprint(err), "2_b.sql failed", "division by zero")

	const left = `SELECT name FROM migrations UNION ALL SELECT n::text FROM a UNION ALL SELECT tablename::text FROM pg_tables WHERE tablename = 'b'`
	if got := lines(t, mustOpen(t, url, steps[:1]), left); got != "1_a.sql" {
		t.Errorf("left: %q", got)
	}
}

func TestRacingOpensMigrateOnce(t *testing.T) {
	url := postgres.Database(t)
	steps := release(t, "1_a.sql", "CREATE TABLE a (n int)", "2_b.sql", "INSERT INTO a VALUES (2)", "10_c.sql", "UPDATE a SET n = n * 10")
	var gateways errgroup.Group
	for range 8 {
		gateways.Go(func() error {
			db, err := open(t.Context(), url, quiet, steps)
			if err == nil {
				db.Close()
			}
			return err
		})
	}
	testkit.Check(t, gateways.Wait())
	if got := lines(t, mustOpen(t, url, steps), `SELECT n::text FROM a`); got != "20" {
		t.Errorf("rows: %q", got)
	}
}

func TestSkippedNumberIsAppliedLater(t *testing.T) {
	url := postgres.Database(t)
	steps := release(t, "1_a.sql", "CREATE TABLE a ()", "2_b.sql", "CREATE TABLE b ()")
	mustOpen(t, url, steps[1:])
	testkit.Check(t, run(t.Context(), mustOpen(t, url, steps), `SELECT FROM a, b`))
}

func TestNewerSchema(t *testing.T) {
	url := postgres.Database(t)
	steps := release(t, "1_a.sql", "CREATE TABLE a (old int)", "2_add.sql", "ALTER TABLE a ADD new int", "3_drop.sql", "-- needs: 2\nALTER TABLE a DROP old")
	mustOpen(t, url, steps[:2])
	testkit.Check(t, run(t.Context(), mustOpen(t, url, steps[:1]), `SELECT old FROM a`))

	mustOpen(t, url, steps)
	testkit.Check(t, run(t.Context(), mustOpen(t, url, steps[:2]), `SELECT new FROM a`))
	_, err := open(t.Context(), url, quiet, steps[:1])
	testkit.Contains(t, fmt.Sprint(err), "a newer sandpit", "3_drop.sql", "upgrade sandpit")
}

func TestMalformedMigrations(t *testing.T) {
	for want, files := range map[string]fstest.MapFS{
		"must be named":     {"migrations/a.sql": {}},
		"number of another": {"migrations/1_a.sql": {}, "migrations/1_b.sql": {}},
		`needs "2"`:         {"migrations/1_a.sql": {Data: []byte("-- needs: 2\n")}},
		`needs "one"`:       {"migrations/1_a.sql": {Data: []byte("-- needs: one\n")}},
	} {
		_, err := readMigrations(files)
		testkit.Contains(t, fmt.Sprint(err), want)
	}
}
