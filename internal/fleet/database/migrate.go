package database

import (
	"cmp"
	"context"
	"embed"
	"fmt"
	"io/fs"
	"log/slog"
	"regexp"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5"
)

// A migration is a file migrations/N_name.sql. Once released, it is never edited.
//
// During a rolling upgrade, older gateways use the newer schema. A migration that would break some of them has a line
// "-- needs: N", and a release that lacks migration N then refuses the database. To drop a column, stop using it in one
// release, and drop it in the next, naming a migration of the first.
type migration struct {
	Number int
	Name   string
	Needs  int
	sql    string
}

//go:embed migrations/*.sql
var migrationFiles embed.FS

var (
	migrationName = regexp.MustCompile(`^([1-9]\d{0,5})_\w+\.sql$`)
	needsLine     = regexp.MustCompile(`(?m)^-- needs:[ \t]*(.*?)\s*$`)
)

// lockSchema takes an advisory lock, whose number is "sandpit" in ASCII.
// A migration that waits for a table holds up every query behind it, so it waits only briefly.
const lockSchema = `
	SELECT pg_advisory_xact_lock(x'73616e64706974'::bigint);
	SET LOCAL lock_timeout = '8s';
	CREATE TABLE IF NOT EXISTS migrations (
		number integer PRIMARY KEY,
		name text NOT NULL,
		needs integer NOT NULL,
		applied_at timestamptz NOT NULL DEFAULT now()
	)`

func readMigrations(files fs.FS) (steps []migration, _ error) {
	entries, err := fs.ReadDir(files, "migrations")
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		name := migrationName.FindStringSubmatch(entry.Name())
		if name == nil {
			return nil, fmt.Errorf("the migration %s must be named N_name.sql", entry.Name())
		}
		sql, err := fs.ReadFile(files, "migrations/"+entry.Name())
		if err != nil {
			return nil, err
		}
		step := migration{Name: entry.Name(), sql: string(sql)}
		step.Number, _ = strconv.Atoi(name[1])
		if hasNumber(steps, step.Number) {
			return nil, fmt.Errorf("the migration %s has the number of another", step.Name)
		}
		if needs := needsLine.FindStringSubmatch(step.sql); needs != nil {
			if step.Needs, err = strconv.Atoi(needs[1]); err != nil || step.Needs < 1 || step.Needs > step.Number {
				return nil, fmt.Errorf("the migration %s needs %q, which is neither its number nor an earlier one", step.Name, needs[1])
			}
		}
		steps = append(steps, step)
	}
	slices.SortFunc(steps, func(a, b migration) int { return cmp.Compare(a.Number, b.Number) })
	return steps, nil
}

func hasNumber(steps []migration, number int) bool {
	return slices.ContainsFunc(steps, func(step migration) bool { return step.Number == number })
}

func migrate(ctx context.Context, conn *pgx.Conn, steps []migration, log *slog.Logger) error {
	for {
		var name string
		err := pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{BeginQuery: begin}, func(tx pgx.Tx) (err error) {
			name, err = applyNext(ctx, tx, steps)
			return err
		})
		if isOutage(err) {
			return down(err)
		}
		if err != nil || name == "" {
			return err
		}
		log.Info("migrated the database", "migration", name)
	}
}

// applyNext returns no name if the schema is up to date.
func applyNext(ctx context.Context, tx pgx.Tx, steps []migration) (name string, _ error) {
	if _, err := tx.Exec(ctx, lockSchema); err != nil {
		return "", fmt.Errorf("preparing the database, in which the URL's user must be able to create tables: %w", err)
	}
	rows, _ := tx.Query(ctx, `SELECT number, name, needs FROM migrations ORDER BY number`)
	applied, err := pgx.CollectRows(rows, pgx.RowToStructByName[migration])
	if err != nil {
		return "", fmt.Errorf("reading the table of migrations, in a database that must be sandpit's alone: %w", err)
	}
	for _, step := range applied {
		if step.Needs != 0 && !hasNumber(steps, step.Needs) {
			return "", fmt.Errorf("a newer sandpit has changed the database (%s) in a way that this release cannot use: upgrade sandpit", step.Name)
		}
	}
	for _, step := range steps {
		if hasNumber(applied, step.Number) {
			continue
		}
		if _, err = tx.Exec(ctx, step.sql); err == nil {
			_, err = tx.Exec(ctx, `INSERT INTO migrations (number, name, needs) VALUES ($1, $2, $3)`, step.Number, step.Name, step.Needs)
		}
		if err != nil {
			return "", fmt.Errorf("the migration %s failed, and changed nothing: %w", step.Name, err)
		}
		return step.Name, nil
	}
	return "", nil
}
