// Package store keeps a server's records in SQLite. Each record is the JSON of
// a struct, so the JSON names of those structs are part of the format.
package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/sandpit/sandpit/internal/database"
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
	db *sql.DB
}

// Open opens or creates the store in the file at path. It refuses one from a newer release.
func Open(ctx context.Context, path string) (*Store, error) {
	db, err := database.Open(ctx, path, migrations)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1) // writers then queue here, instead of polling SQLite's lock
	// On the one connection, so that what Put has accepted survives a power cut.
	if _, err := db.ExecContext(ctx, "PRAGMA synchronous = FULL"); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &Store{db}, nil
}

// Close closes the file.
func (s *Store) Close() error { return s.db.Close() }

// Table is the records of one kind.
type Table[Record any] struct {
	store *Store
	kind  string
}

// TableOf returns the records of a kind, which names them in the file.
func TableOf[Record any](s *Store, kind string) Table[Record] { return Table[Record]{s, kind} }

// Entry is a record with its key.
type Entry[Record any] struct {
	Key    string
	Record Record
}

// Put adds or replaces a record.
func (t Table[Record]) Put(key string, record Record) error {
	return t.PutAll(Entry[Record]{key, record})
}

// PutAll stores all of the entries, of which there is at least one, or none.
func (t Table[Record]) PutAll(entries ...Entry[Record]) error {
	err := database.InTransaction(context.Background(), t.store.db, func(tx *sql.Tx) error {
		for _, entry := range entries {
			data, err := json.Marshal(entry.Record)
			if err != nil {
				return err
			}
			if _, err := tx.Exec("INSERT INTO records VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET record = ?3", t.kind, entry.Key, string(data)); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("storing the %s %s: %w", t.kind, entries[0].Key, err)
	}
	return nil
}

// Delete does nothing if there is no such record.
func (t Table[Record]) Delete(key string) error {
	_, err := t.store.db.Exec("DELETE FROM records WHERE kind = ? AND key = ?", t.kind, key)
	return err
}

// All returns the records in the order in which they were added.
func (t Table[Record]) All() ([]Record, error) {
	rows, err := t.store.db.Query("SELECT key, record FROM records WHERE kind = ? ORDER BY rowid", t.kind)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var records []Record
	for rows.Next() {
		var key, data string
		var record Record
		if err := rows.Scan(&key, &data); err != nil {
			return nil, err
		}
		if err := json.Unmarshal([]byte(data), &record); err != nil {
			return nil, fmt.Errorf("reading the %s %s: %w", t.kind, key, err)
		}
		records = append(records, record)
	}
	return records, rows.Err()
}
