// Package store keeps a server's records in SQLite. Each record is the JSON of
// a struct, so the JSON names of those structs are part of the format.
package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/sandpit/sandpit/internal/state/sqlite"
)

var migrations = []string{`
	CREATE TABLE records (
		kind   TEXT NOT NULL,
		key    TEXT NOT NULL,
		record TEXT NOT NULL,
		PRIMARY KEY (kind, key)
	)`,
}

// Store is safe for concurrent use.
type Store struct {
	path string
	db   *sql.DB
	// committing keeps the marks in the order of their commits.
	committing sync.Mutex
}

// Open opens or creates the store at path. It refuses one from a newer release. It does not check for damage: [Inspect]
// does.
func Open(ctx context.Context, path string) (*Store, error) {
	return open(ctx, path, "NORMAL", durable)
}

// OpenTemporary is OpenExclusive for records that end with the process. It never waits for the disk.
func OpenTemporary(ctx context.Context, path string) (*Store, error) {
	return open(ctx, path, "EXCLUSIVE", "OFF")
}

// OpenExclusive is Open for a server: nothing else can open the file until Close.
//
// SQLite then keeps its log's index in memory, and not in a mapped file. That file would need space on a full disk. On a
// frozen disk, a write to it would stop every goroutine at the next garbage collection.
func OpenExclusive(ctx context.Context, path string) (*Store, error) {
	s, err := open(ctx, path, "EXCLUSIVE", durable)
	if err == nil {
		os.Remove(path + "-shm")     // an earlier index is out of date from now on
		remove(path + stagingSuffix) // and so is a replacement that was given up
	}
	return s, err
}

// durable is the setting of SQLite under which what Put has accepted survives a power cut.
const durable = "FULL"

func open(ctx context.Context, path, lockingMode, synchronous string) (*Store, error) {
	db, err := sqlite.Open(ctx, path, migrations, "synchronous("+synchronous+")", "locking_mode("+lockingMode+")")
	if sqlite.CannotOpen(err) {
		err = fmt.Errorf("%w\nSee that its directory can be written to, and that the file system has a free inode", err)
	}
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1) // writers then queue here, instead of polling SQLite's lock
	s := &Store{path: path, db: db}
	found, err := readTally(db)
	if err != nil {
		return nil, errors.Join(s.explain(err), db.Close())
	}
	if found.Commits > readMark(path).Commits {
		writeMark(path, found.mark)
	}
	return s, nil
}

func (s *Store) Close() error { return s.db.Close() }

func (s *Store) explain(err error) error {
	if sqlite.IsDamage(err) {
		return fmt.Errorf("%s is damaged: %w\nStop the server, and bring a backup back with `sandpit restore`", s.path, err)
	}
	return err
}

// row is a stored record. In a list of changes, a row with an empty record is a deletion.
type row struct{ kind, key, record string }

// selectRows returns the rows that it could read, even with an error.
func selectRows(db querier, clauses string, args ...any) (found []row, err error) {
	rows, err := db.Query("SELECT kind, key, record FROM records "+clauses, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var r row
		if err := rows.Scan(&r.kind, &r.key, &r.record); err != nil {
			return found, err
		}
		found = append(found, r)
	}
	return found, rows.Err()
}

// errUnchanged rolls back a transaction that has nothing to write.
var errUnchanged = errors.New("unchanged")

// commit makes all of the changes or none. If they change nothing it writes nothing, and so works on a full disk.
func (s *Store) commit(changes []row) error {
	s.committing.Lock()
	defer s.committing.Unlock()
	var t tally
	err := sqlite.InTransaction(context.Background(), s.db, func(tx *sql.Tx) (err error) {
		if t, err = beginTally(tx); err != nil {
			return err
		}
		before := t.sum.V
		for _, change := range changes {
			difference, err := apply(tx, change)
			if err != nil {
				return err
			}
			t.sum.V ^= difference
		}
		if t.sum.V == before {
			return errUnchanged
		}
		t.Commits++
		_, err = tx.Exec("UPDATE tally SET commits = ?, sum = ?", t.Commits, t.sum.V)
		return err
	})
	switch {
	case errors.Is(err, errUnchanged):
		return nil
	case err != nil:
		return s.explain(err)
	}
	writeMark(s.path, t.mark)
	return nil
}

// apply returns how a change alters the tally's sum.
func apply(tx *sql.Tx, change row) (difference int64, err error) {
	old, err := selectRows(tx, "WHERE kind = ? AND key = ?", change.kind, change.key)
	if err != nil {
		return 0, err
	}
	if change.record == "" {
		_, err = tx.Exec("DELETE FROM records WHERE kind = ? AND key = ?", change.kind, change.key)
		return sumOf(old), err
	}
	_, err = tx.Exec("INSERT INTO records VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET record = ?3", change.kind, change.key, change.record)
	return sumOf(append(old, change)), err
}

// Table is the records of one kind.
type Table[Record any] struct {
	store *Store
	kind  string
}

// TableOf returns the records of a kind, which names them in the file.
func TableOf[Record any](s *Store, kind string) Table[Record] { return Table[Record]{s, kind} }

func (t Table[Record]) Put(key string, record Record) error {
	return t.PutAll([]Record{record}, func(Record) string { return key })
}

// PutAll stores the records in one transaction.
func (t Table[Record]) PutAll(records []Record, keyOf func(Record) string) error {
	var changes []row
	for _, record := range records {
		data, err := json.Marshal(record)
		if err != nil {
			return err
		}
		changes = append(changes, row{t.kind, keyOf(record), string(data)})
	}
	if len(changes) == 0 {
		return nil
	}
	if err := t.store.commit(changes); err != nil {
		return fmt.Errorf("storing the %s %s: %w", t.kind, changes[0].key, err)
	}
	return nil
}

// Delete does nothing if there is no such record.
func (t Table[Record]) Delete(key string) error {
	return t.store.commit([]row{{kind: t.kind, key: key}})
}

// All returns the records in the order in which they were added.
func (t Table[Record]) All() ([]Record, error) {
	rows, err := selectRows(t.store.db, "WHERE kind = ? ORDER BY rowid", t.kind)
	if err != nil {
		return nil, t.store.explain(err)
	}
	return decode[Record](rows)
}

func decode[Record any](rows []row) ([]Record, error) {
	records := make([]Record, len(rows))
	for i, r := range rows {
		if err := json.Unmarshal([]byte(r.record), &records[i]); err != nil {
			return nil, fmt.Errorf("reading the %s %s: %w", r.kind, r.key, err)
		}
	}
	return records, nil
}
