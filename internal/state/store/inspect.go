package store

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandpit/sandpit/internal/state/sqlite"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// Contents are the records that [Inspect] could read.
type Contents struct {
	rows []row
	// staged is set if the rows come from an interrupted [Contents.Replace].
	staged bool
}

// stagingSuffix ends the name of a store that is to replace another.
const stagingSuffix = ".new"

// Records returns the records of a kind, in insertion order. It drops from c any that it cannot decode, and returns an error
// for them.
func Records[Record any](c *Contents, kind string) (records []Record, err error) {
	c.rows = slices.DeleteFunc(c.rows, func(r row) bool {
		if r.kind != kind {
			return false
		}
		decoded, decodeErr := decode[Record]([]row{r})
		records, err = append(records, decoded...), cmp.Or(err, decodeErr)
		return decodeErr != nil
	})
	return records, err
}

// Inspect reads the store at path without changing any file. No process may have the store open. It fails if any commit is
// missing, but even then returns what it could read.
//
// A store that does not exist is empty. Set expectRecords if other files show that it should have records.
func Inspect(ctx context.Context, path string, expectRecords bool) (c Contents, err error) {
	log := path + "-wal"
	if err := sqlite.CheckFile(path, os.O_RDONLY); err != nil {
		return c, fmt.Errorf("%s cannot be used: %w", path, err)
	}
	if staging := path + stagingSuffix; missingOrEmpty(path) == "missing" && missingOrEmpty(staging) == "" {
		saved, err := Inspect(ctx, staging, false) // it was finished before the old store was moved
		saved.staged = err == nil
		if len(saved.rows) > 0 {
			return saved, fmt.Errorf("%s is missing, since a start with --accept-loss was cut short; repeat that to keep the records that it saved", path)
		}
	}
	logErr := sqlite.CheckFile(log, os.O_RDONLY)
	var found tally
	err = sqlite.Inspect(ctx, path, migrations, func(db *sql.DB) (err error) {
		found, err = c.read(db)
		return err
	})
	last := readMark(path)
	marked := last != mark{}
	expectRecords = expectRecords && len(c.rows) == 0

	switch {
	case errors.Is(err, sqlite.ErrNewer):
		return c, fmt.Errorf("cannot open %s: %w", path, err)
	case logErr != nil:
		return c, fmt.Errorf("%s cannot be used: %w", log, logErr)
	case err != nil && missingOrEmpty(log) != "":
		return c, fmt.Errorf("%s is damaged: %w", path, err)
	case err != nil:
		return c, fmt.Errorf("%s is damaged, or does not go with its %s: %w", path, filepath.Base(log), err)
	case missingOrEmpty(path) != "" && (marked || expectRecords || missingOrEmpty(log) == ""):
		return c, fmt.Errorf("%s is %s", path, missingOrEmpty(path))
	case marked && found.mark != mark{} && found.ID != last.ID:
		return c, fmt.Errorf("%s is not the database that was last used here", path)
	case marked && found.Commits < last.Commits, !marked && (expectRecords || sqlite.LogIsShort(path)):
		return c, fmt.Errorf("%s lacks its latest records: it is an older copy, or %s is %s", path, log, cmp.Or(missingOrEmpty(log), "cut short or damaged"))
	}
	return c, nil
}

// missingOrEmpty returns "missing", "empty", or "" for a file with content.
func missingOrEmpty(path string) string {
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return "missing"
	case err == nil && info.Size() == 0:
		return "empty"
	}
	return ""
}

func (c *Contents) read(db *sql.DB) (tally, error) {
	var readErr error
	if c.rows, readErr = selectRows(db, "ORDER BY rowid"); readErr != nil {
		rest, _ := selectRows(db, "ORDER BY rowid DESC") // from the other side of the damage
		slices.Reverse(rest)
		c.rows = append(c.rows, rest...)
	}
	sum := sumOf(c.rows)
	c.rows = slices.DeleteFunc(c.rows, func(r row) bool {
		valid := json.Valid([]byte(r.record))
		if !valid {
			readErr = cmp.Or(readErr, fmt.Errorf("the %.20q record %.100q cannot be read", r.kind, r.key))
		}
		return !valid
	})
	found, tallyErr := readTally(db)
	var verdict string
	err := cmp.Or(readErr, tallyErr, db.QueryRow("PRAGMA integrity_check(1)").Scan(&verdict))
	switch {
	case err != nil:
		return found, err
	case verdict != "ok":
		return found, fmt.Errorf("SQLite's check says %q", verdict)
	case found.sum.Valid && found.sum.V != sum:
		return found, errors.New("its records do not match their checksum")
	}
	return found, nil
}

// Replace writes these contents to a new store, passes the old store's files to setAside, and moves the new one to path. If
// it is interrupted after setAside, [Inspect] finds the new store, and the next Replace finishes the move.
func (c Contents) Replace(ctx context.Context, path string, setAside func(files []string) error) error {
	staging := path + stagingSuffix
	if !c.staged {
		remove(staging)
		if err := c.write(ctx, staging); err != nil {
			remove(staging)
			return err
		}
	}
	if err := setAside(append(sqlite.Files(path), MarkFile(path))); err != nil {
		return err
	}
	if err := os.Rename(staging, path); err != nil {
		return err
	}
	remove(staging)
	return fsutil.Sync(filepath.Dir(path))
}

func (c Contents) write(ctx context.Context, path string) error {
	s, err := OpenExclusive(ctx, path)
	if err != nil {
		return err
	}
	if err := errors.Join(s.commit(c.rows), s.Close()); err != nil {
		return err
	}
	if missingOrEmpty(path+"-wal") == "" { // SQLite does not report a last checkpoint that fails
		return fmt.Errorf("%s could not be written whole; free some space", path)
	}
	return nil
}

// remove deletes the files of the store at path.
func remove(path string) {
	for _, file := range append(sqlite.Files(path), MarkFile(path)) {
		os.Remove(file)
	}
}
