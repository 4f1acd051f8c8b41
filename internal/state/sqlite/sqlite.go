// Package sqlite opens SQLite files that carry a format version, and tells when they are damaged.
package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"

	_ "modernc.org/sqlite" // the driver, which needs no cgo

	"github.com/sandpit/sandpit/internal/state"
)

// Open opens or creates the file at an absolute path, with any further pragmas on each connection. No two
// processes may do so at once. Migration i takes format i to format i+1, so a released migration must never change.
func Open(ctx context.Context, path string, migrations []string, pragmas ...string) (*sql.DB, error) {
	// Created here so that it is private. Closing an existing file would drop this process's locks on it.
	if err := state.Touch(path); err != nil {
		return nil, err
	}
	db, err := sql.Open("sqlite", uri(path, url.Values{
		"mode":    {"rw"}, // so that a later connection makes no new file in place of one that has gone
		"_txlock": {"immediate"},
		"_pragma": append([]string{"busy_timeout(10000)"}, pragmas...),
	}))
	if err != nil {
		return nil, err
	}
	// WAL mode is stored in the file. As a connection pragma, the driver would run it before locking_mode.
	if _, err = db.ExecContext(ctx, "PRAGMA journal_mode = WAL"); err == nil {
		err = migrate(ctx, db, migrations)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot open %s: %w", path, err), db.Close())
	}
	return db, nil
}

func uri(path string, settings url.Values) string {
	return (&url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: settings.Encode()}).String()
}

// Files returns the paths of a database, its write-ahead log and the log's index.
func Files(path string) []string { return []string{path, path + "-wal", path + "-shm"} }

// ErrNewer is matched by the error for a file in a later format.
var ErrNewer = errors.New("a newer sandpit wrote it")

func readFormat(ctx context.Context, db *sql.DB, migrations []string) (format int, err error) {
	if err := db.QueryRowContext(ctx, "PRAGMA user_version").Scan(&format); err != nil {
		return 0, err
	}
	if format > len(migrations) {
		return 0, fmt.Errorf("%w, in format %d, and this one reads up to %d\nUpgrade sandpit, or set SANDPIT_HOME to another directory",
			ErrNewer, format, len(migrations))
	}
	return format, nil
}

func migrate(ctx context.Context, db *sql.DB, migrations []string) error {
	format, err := readFormat(ctx, db, migrations)
	if err != nil {
		return err
	}
	for ; format < len(migrations); format++ {
		err := InTransaction(ctx, db, func(tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, fmt.Sprintf("%s; PRAGMA user_version = %d", migrations[format], format+1))
			return err
		})
		if err != nil {
			return fmt.Errorf("upgrading it to format %d: %w", format+1, err)
		}
	}
	return nil
}

// Beginner is a [*sql.DB] or a [*Shared].
type Beginner interface {
	BeginTx(context.Context, *sql.TxOptions) (*sql.Tx, error)
}

// InTransaction commits what change does, unless it fails.
func InTransaction(ctx context.Context, db Beginner, change func(*sql.Tx) error) (err error) {
	if shared, ok := db.(*Shared); ok {
		defer func() { shared.ReportError(err) }()
	}
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := change(tx); err != nil {
		_ = tx.Rollback() // SQLite may have done so already
		return err
	}
	return tx.Commit()
}
