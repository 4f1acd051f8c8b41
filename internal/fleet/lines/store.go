// Package lines keeps a fleet's logs and events in PostgreSQL, and feeds them to the monitor of each gateway.
//
// Its commits do not wait for the disk, so a crash or failover of the database can lose the last second of them.
package lines

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sandpit/sandpit/internal/fleet/database"
	"github.com/sandpit/sandpit/internal/monitor/logs"
)

const (
	// DefaultBudgetBytes is the room for lines, each of which is charged 144 bytes besides its text.
	DefaultBudgetBytes = 4 << 30
	// warnInterval spaces out the warnings of background work.
	warnInterval = time.Minute
)

type Options struct {
	// BudgetBytes is DefaultBudgetBytes if it is zero. Every gateway must have the same.
	BudgetBytes int64
	// Warn, unless it is nil, hears of failures of background work. Outages are left out, since the database logs those.
	Warn func(error)
}

// Store is safe for concurrent use, also by other gateways. It needs no Close.
type Store struct {
	db      *database.DB
	options Options
	queue   queue

	mu     sync.Mutex
	warned time.Time
}

var _ logs.Archive = (*Store)(nil)

func New(db *database.DB, options Options) *Store {
	options.BudgetBytes = cmp.Or(options.BudgetBytes, DefaultBudgetBytes)
	return &Store{db: db, options: options}
}

func (s *Store) warn(err error) {
	if err == nil || s.options.Warn == nil || errors.Is(err, database.ErrDown) || errors.Is(err, context.Canceled) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.warned) >= warnInterval {
		s.warned = time.Now()
		s.options.Warn(err)
	}
}

// run sends the statements that add queues in one round trip, as one transaction.
func (s *Store) run(ctx context.Context, add func(*pgx.Batch)) error {
	return s.db.Do(ctx, func(ctx context.Context, pool *pgxpool.Pool) error {
		batch := &pgx.Batch{}
		batch.Queue("SELECT log_prepare()")
		add(batch)
		return pool.SendBatch(ctx, batch).Close()
	})
}

// query returns the rows of one statement.
func query[T any](ctx context.Context, s *Store, read pgx.RowToFunc[T], sql string, args ...any) (found []T, _ error) {
	err := s.run(ctx, func(batch *pgx.Batch) {
		batch.Queue(sql, args...).Query(func(rows pgx.Rows) (err error) {
			found, err = pgx.CollectRows(rows, read)
			return err
		})
	})
	return found, err
}

// row scans the one row of a statement. A procedure that commits must be called this way, outside any transaction.
func (s *Store) row(ctx context.Context, sql string, args []any, results ...any) error {
	return s.db.Do(ctx, func(ctx context.Context, pool *pgxpool.Pool) error {
		return pool.QueryRow(ctx, sql, args...).Scan(results...)
	})
}

// raw is a name as a bytea. It is never nil, which would be NULL.
func raw(name string) []byte { return append([]byte{}, name...) }

func rawAll(names []string) [][]byte {
	all := make([][]byte, len(names))
	for i, name := range names {
		all[i] = raw(name)
	}
	return all
}
