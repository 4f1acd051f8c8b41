// Package database is a gateway's connection to PostgreSQL. It migrates the schema, bounds every call, and refuses calls
// at once during an outage.
package database

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	// callTimeout includes the wait for a pooled connection.
	callTimeout  = 10 * time.Second
	closeTimeout = time.Second

	// begin has the server end the transaction of a gateway that has hung or been cut off, whose locks would stop the others.
	begin = `BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5s'`
)

var (
	errTimeout = fmt.Errorf("no answer within %s", callTimeout)
	errClosed  = errors.New("the gateway is stopping")
)

// DB is safe for concurrent use.
type DB struct {
	config  *pgxpool.Config
	log     *slog.Logger
	current atomic.Pointer[uptime]

	stopWatching context.CancelFunc
	watched      chan struct{}
}

// An uptime lasts from one outage to the next. Each has a new pool, since a connection that was cut off keeps its place in
// the old one for many seconds.
type uptime struct {
	pool *pgxpool.Pool
	// ctx ends with the cause of the outage.
	ctx context.Context
	end context.CancelCauseFunc
}

// Open connects, and brings the schema up to date. It fails with [ErrDown] if it cannot connect.
func Open(ctx context.Context, url string, log *slog.Logger) (*DB, error) {
	steps, err := readMigrations(migrationFiles)
	if err != nil {
		return nil, err
	}
	return open(ctx, url, log, steps)
}

func open(ctx context.Context, url string, log *slog.Logger, steps []migration) (*DB, error) {
	config, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	conn, err := pgx.ConnectConfig(ctx, config.ConnConfig)
	if err != nil {
		return nil, fmt.Errorf("connecting to PostgreSQL (check its URL, and that it is running): %w", down(err))
	}
	db := &DB{config: config, log: log, watched: make(chan struct{})}
	if err = migrate(ctx, conn, steps, log); err == nil {
		err = db.beginUptime()
	}
	if err != nil {
		hangUp(conn)
		return nil, err
	}
	ctx, db.stopWatching = context.WithCancel(context.Background())
	go db.watch(ctx, conn)
	return db, nil
}

func (db *DB) beginUptime() error {
	pool, err := pgxpool.NewWithConfig(context.Background(), db.config.Copy())
	if err != nil {
		return err
	}
	ctx, end := context.WithCancelCause(context.Background())
	db.current.Store(&uptime{pool, ctx, end})
	return nil
}

// Do calls use once, with a context that ends within seconds. Use must not keep the pool.
// After [ErrDown], what it wrote may or may not have been committed.
func (db *DB) Do(ctx context.Context, use func(ctx context.Context, pool *pgxpool.Pool) error) error {
	up := db.current.Load()
	if up.ctx.Err() != nil {
		return down(context.Cause(up.ctx))
	}
	call, cancel := context.WithTimeoutCause(ctx, callTimeout, errTimeout)
	defer cancel()
	defer context.AfterFunc(up.ctx, cancel)()

	err := use(call, up.pool)
	switch {
	case err == nil, errors.Is(ctx.Err(), context.Canceled):
		return err
	case up.ctx.Err() != nil: // the pool may have been closed, too
		return down(context.Cause(up.ctx))
	case !isOutage(err):
		return err
	case call.Err() != nil:
		return down(context.Cause(call))
	}
	return down(err)
}

// InTransaction is [DB.Do] in a READ COMMITTED transaction, which it commits unless use fails.
// The server ends a transaction that sends nothing for five seconds, so use must wait for nothing else.
func (db *DB) InTransaction(ctx context.Context, use func(ctx context.Context, tx pgx.Tx) error) error {
	return db.Do(ctx, func(ctx context.Context, pool *pgxpool.Pool) error {
		return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{BeginQuery: begin}, func(tx pgx.Tx) error { return use(ctx, tx) })
	})
}

// IsDown reports whether calls are being refused.
func (db *DB) IsDown() bool { return db.current.Load().ctx.Err() != nil }

// Close ends the calls that are under way. It may be repeated.
func (db *DB) Close() {
	db.stopWatching()
	<-db.watched
	up := db.current.Load()
	up.end(errClosed)
	bounded.WaitAtMost(closeTimeout, up.pool.Close)
}
