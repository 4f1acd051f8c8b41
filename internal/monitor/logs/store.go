// Package logs keeps the output of builds and MicroVMs, for any process to read.
package logs

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/state/sqlite"
)

const (
	budgetBytes = 512 << 20
	// rowBytes is about what a line takes beyond its text.
	rowBytes = 64
)

var migrations = []string{fmt.Sprintf(`
	CREATE TABLE sources (
		id        INTEGER PRIMARY KEY,
		name      TEXT    NOT NULL UNIQUE,
		retention INTEGER -- microseconds; NULL for as long as there is room
	);
	CREATE TABLE authors ( -- a MicroVM, or a source's builds
		id      INTEGER PRIMARY KEY,
		source  INTEGER NOT NULL,
		microvm TEXT    NOT NULL,
		bytes   INTEGER NOT NULL,
		UNIQUE (microvm, source)
	);
	CREATE TABLE lines (
		id     INTEGER PRIMARY KEY AUTOINCREMENT,
		source INTEGER NOT NULL,
		author INTEGER NOT NULL,
		time   INTEGER NOT NULL, -- microseconds since the epoch
		stream TEXT    NOT NULL,
		text   TEXT    NOT NULL
	);
	CREATE INDEX lines_by_time ON lines (source, time);
	CREATE INDEX lines_by_author ON lines (author);
	CREATE INDEX authors_by_size ON authors (bytes);
	CREATE VIEW sized_lines AS SELECT id, source, author, time, octet_length(text) + %d AS bytes FROM lines`, rowBytes),
}

// Line is one line of output.
type Line struct {
	// Source names the sandbox or image.
	Source string
	Time   time.Time
	// MicroVM is empty for a line of a build.
	MicroVM string
	Stream  string
	// Text is untrusted: it may hold any bytes but a newline.
	Text string
}

// Store is safe for concurrent use, also by other processes.
type Store struct {
	db     *sqlite.Shared
	budget int64
	// retentions remembers the arguments of Retain, so that they can be applied to a replacement file.
	retentions sync.Map
	// abandoned counts the calls that await gave up on, and that have not ended.
	abandoned atomic.Int32
}

// Open opens or creates the store in the file at path.
func Open(ctx context.Context, path string) (*Store, error) {
	db, err := sqlite.OpenShared(ctx, path, migrations)
	if sqlite.IsDamage(err) {
		err = fmt.Errorf("%w\nThe next `sandpit dev` or `sandpit serve` sets it aside, and starts a new one", err)
	}
	if err != nil {
		return nil, err
	}
	return &Store{db: db, budget: budgetBytes}, nil
}

// OpenOptional opens the state directory's store for a process that must also run without it. A damaged file is set aside.
// While the file cannot be used, the store is empty and stores nothing.
func OpenOptional(ctx context.Context, home state.Home, warn func(text string)) (*Store, error) {
	s, opened := &Store{budget: budgetBytes}, make(chan struct{})
	defer close(opened)
	var err error
	s.db, err = sqlite.OpenOptional(ctx, home.Logs(), migrations, sqlite.Repair{
		SetAside: home.SetAside,
		Warn:     warn,
		Reopened: func(ctx context.Context) {
			<-opened
			if err := s.prepareReplacement(ctx); err != nil && ctx.Err() == nil {
				warn("logs may be kept for longer than retentionDays, until the next start: " + err.Error())
			}
		},
	})
	return s, err
}

// prepareReplacement prepares a replacement file. It restores the retentions, and starts the ids above the old file's, because
// readers still hold those as cursors.
func (s *Store) prepareReplacement(ctx context.Context) error {
	_, err := s.db.ExecContext(ctx, "DELETE FROM sqlite_sequence; INSERT INTO sqlite_sequence VALUES ('lines', ?)", time.Now().UnixMicro())
	for source, retention := range s.retentions.Range {
		err = cmp.Or(err, s.Retain(ctx, source.(string), retention.(time.Duration)))
	}
	return err
}

type authorName struct{ source, microVM string }

type author struct{ id, source, bytes int64 }

func (s *Store) insert(ctx context.Context, lines []Line) error {
	return sqlite.InTransaction(ctx, s.db, func(tx *sql.Tx) error {
		authors, err := charge(ctx, tx, lines)
		if err != nil {
			return err
		}
		insert, err := tx.PrepareContext(ctx, "INSERT INTO lines (source, author, time, stream, text) VALUES (?, ?, ?, ?, ?)")
		if err != nil {
			return err
		}
		defer insert.Close()
		for _, line := range lines {
			by := authors[authorName{line.Source, line.MicroVM}]
			if _, err := insert.ExecContext(ctx, by.source, by.id, line.Time.UnixMicro(), line.Stream, line.Text); err != nil {
				return err
			}
		}
		return s.trim(ctx, tx)
	})
}

// charge adds the lines' sizes to their authors' accounts.
func charge(ctx context.Context, tx *sql.Tx, lines []Line) (map[authorName]*author, error) {
	authors := map[authorName]*author{}
	for _, line := range lines {
		name := authorName{line.Source, line.MicroVM}
		if authors[name] == nil {
			authors[name] = &author{}
		}
		authors[name].bytes += int64(len(line.Text) + rowBytes)
	}
	for name, by := range authors {
		if _, err := tx.ExecContext(ctx, "INSERT OR IGNORE INTO sources (name) VALUES (?)", name.source); err != nil {
			return nil, err
		}
		err := tx.QueryRowContext(ctx, `
			INSERT INTO authors (source, microvm, bytes) SELECT id, ?2, ?3 FROM sources WHERE name = ?1
			ON CONFLICT DO UPDATE SET bytes = bytes + ?3 RETURNING id, source`, name.source, name.microVM, by.bytes).Scan(&by.id, &by.source)
		if err != nil {
			return nil, err
		}
	}
	return authors, nil
}
