package logs

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"time"

	"github.com/sandpit/sandpit/internal/state/sqlite"
)

const (
	// shares divides the budget. A MicroVM may use more than one share only while the store is within its budget.
	shares = 32
	// dropBatches divides the budget into the amount that one deletion drops. A deletion blocks every writer.
	dropBatches = 1024
)

// Retain says how long a source's lines are kept. Zero is for as long as there is room.
func (s *Store) Retain(ctx context.Context, source string, retention time.Duration) error {
	s.retentions.Store(source, retention)
	_, err := s.update(ctx, func(ctx context.Context, tx *sql.Tx) (bool, error) {
		_, err := tx.ExecContext(ctx,
			"INSERT INTO sources (name, retention) VALUES (?1, nullif(?2, 0)) ON CONFLICT DO UPDATE SET retention = nullif(?2, 0)", source, retention.Microseconds())
		return true, err
	})
	return err
}

// Expire deletes the lines that are past their retention. Readers already skip them.
func (s *Store) Expire(ctx context.Context) error {
	for {
		dropped, err := s.update(ctx, func(ctx context.Context, tx *sql.Tx) (bool, error) {
			return s.drop(ctx, tx, `
				SELECT l.id, author, bytes FROM sources s CROSS JOIN sized_lines l ON l.source = s.id AND l.time < ? - s.retention
				WHERE s.retention IS NOT NULL`, time.Now().UnixMicro())
		})
		if err != nil || !dropped {
			return err
		}
		time.Sleep(batchDelay) // or a writer might never get its turn
	}
}

// update runs work in a transaction with a timeout, and reports whether it changed anything.
func (s *Store) update(ctx context.Context, work func(context.Context, *sql.Tx) (changed bool, err error)) (bool, error) {
	return await(ctx, s, func(ctx context.Context) (changed bool, err error) {
		err = s.guardWrite(func() error {
			return sqlite.InTransaction(ctx, s.db, func(tx *sql.Tx) (err error) {
				changed, err = work(ctx, tx)
				return err
			})
		})
		return changed, err
	})
}

// trim drops lines while the store is over its budget. It drops the oldest lines of the largest MicroVM if that is over its
// share, and otherwise those of the largest source.
func (s *Store) trim(ctx context.Context, tx *sql.Tx) error {
	for {
		var used int64
		err := tx.QueryRowContext(ctx,
			"SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size").Scan(&used)
		if err != nil || used <= s.budget {
			return err
		}
		dropped, err := s.drop(ctx, tx, `
			SELECT id, author, bytes FROM sized_lines
			WHERE author = (SELECT id FROM authors WHERE bytes > ? ORDER BY bytes DESC LIMIT 1) ORDER BY id`, s.budget/shares)
		if err == nil && !dropped {
			dropped, err = s.drop(ctx, tx, `
				SELECT id, author, bytes FROM sized_lines
				WHERE source = (SELECT source FROM authors GROUP BY source ORDER BY sum(bytes) DESC LIMIT 1) ORDER BY time`)
		}
		if err != nil || !dropped {
			return err
		}
	}
}

// drop deletes one batch of the lines that query selects. The query must return each line's id, author and size.
func (s *Store) drop(ctx context.Context, tx *sql.Tx, query string, args ...any) (dropped bool, err error) {
	rows, err := tx.QueryContext(ctx, query, args...)
	if err != nil {
		return false, err
	}
	defer rows.Close()
	var ids []int64
	freed := map[int64]int64{}
	for total := int64(0); total <= s.budget/dropBatches && rows.Next(); {
		var id, author, bytes int64
		if err := rows.Scan(&id, &author, &bytes); err != nil {
			return false, err
		}
		ids, total = append(ids, id), total+bytes
		freed[author] += bytes
	}
	if err := errors.Join(rows.Err(), rows.Close()); err != nil || len(ids) == 0 {
		return false, err
	}
	for author, bytes := range freed {
		if _, err := tx.ExecContext(ctx, "UPDATE authors SET bytes = bytes - ? WHERE id = ?", bytes, author); err != nil {
			return false, err
		}
	}
	_, err = tx.ExecContext(ctx, "DELETE FROM lines WHERE id IN (SELECT value FROM json_each(?)); DELETE FROM authors WHERE bytes <= 0", jsonList(ids))
	return true, err
}

func jsonList[T int64 | string](items []T) string {
	list, _ := json.Marshal(items) // neither type can fail
	return string(list)
}
