package records

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sandpit/sandpit/internal/fleet/database"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fault"
	"github.com/sandpit/sandpit/internal/util/turns"
)

const (
	leaseLifetime = 15 * time.Second
	renewInterval = 2 * time.Second
	// handoverLifetime is how long a waiter has to notice that the lease is its own.
	handoverLifetime = time.Second
	turnTimeout      = 5 * time.Minute
	// A waiter asks again after a fifth of the time that it has waited, within these bounds.
	minPoll, maxPoll = time.Millisecond, 100 * time.Millisecond
)

var errNoTurn = fault.Unavailable.Errorf("Another call with the same client token, name or key has not finished in %.0f minutes. Try again later.", turnTimeout.Minutes())

// Turns lets one call at a time act on each key, among all the processes of a database.
//
// A turn is a lease. Another process can take it while it is held if its holder cannot reach the database for 15 seconds,
// or in the 2 seconds after PostgreSQL has crashed or failed over. What must never happen twice needs a constraint too.
type Turns struct {
	db *database.DB
	// local leaves one call of this process to ask the database for each key.
	local                  turns.Turns
	renewInterval, timeout time.Duration
}

func NewTurns(db *database.DB) *Turns {
	return &Turns{db: db, renewInterval: renewInterval, timeout: turnTimeout}
}

// Take waits until no other call has the key. End does not wait for the database, and may be repeated.
func (t *Turns) Take(key string) (end func(), err error) {
	held, err := t.take(key)
	return held.end, err
}

type turn struct {
	end      func()
	released chan struct{}
}

func (t *Turns) take(key string) (turn, error) {
	ended, taken := make(chan struct{}), make(chan error, 1)
	held := turn{sync.OnceFunc(func() { close(ended) }), make(chan struct{})}
	go func() {
		defer close(held.released)
		defer t.local.Take(key)()
		t.hold(lease{t.db, hash(key), rand.Text()}, taken, ended)
	}()

	err := errNoTurn
	select {
	case err = <-taken:
	case <-time.After(t.timeout):
	}
	if err != nil {
		held.end()
		return turn{}, err
	}
	return held, nil
}

// hold waits for the lease, reports that, and keeps it until the turn has ended.
func (t *Turns) hold(l lease, taken chan<- error, ended <-chan struct{}) {
	if bounded.IsClosed(ended) {
		return
	}
	defer l.release() // even a claim that failed may have been committed
	for began := time.Now(); ; {
		if won, err := l.claim(); won || err != nil {
			taken <- err
			break
		}
		if bounded.ClosedWithin(ended, min(max(time.Since(began)/5, minPoll), maxPoll)) {
			return
		}
	}
	for !bounded.ClosedWithin(ended, t.renewInterval) {
		_, _ = l.claim() // the holder has no way to stop, so there is only the next try
	}
}

type lease struct {
	db     *database.DB
	key    []byte
	holder string
}

// claim takes or renews the lease. If another has it, claim asks to be next.
func (l lease) claim() (won bool, err error) {
	err = l.db.Do(context.Background(), func(ctx context.Context, pool *pgxpool.Pool) error {
		return pool.QueryRow(ctx, `
			INSERT INTO turns AS t (key, holder, expires_at) VALUES ($1, $2, now() + $3::interval)
			ON CONFLICT (key) DO UPDATE SET
				holder = CASE WHEN t.holder = $2 OR t.expires_at < now() THEN $2 ELSE t.holder END,
				expires_at = CASE WHEN t.holder = $2 OR t.expires_at < now() THEN excluded.expires_at ELSE t.expires_at END,
				waiter = CASE WHEN t.holder = $2 OR t.expires_at < now() THEN nullif(t.waiter, $2) ELSE $2 END
			WHERE t.holder = $2 OR t.expires_at < now() OR t.waiter IS NULL
			RETURNING holder = $2`, l.key, l.holder, leaseLifetime).Scan(&won)
	})
	if errors.Is(err, pgx.ErrNoRows) {
		return false, nil
	}
	return won, err
}

// release passes the lease to its waiter, if it has one. If that fails, the lease expires.
func (l lease) release() {
	var batch pgx.Batch
	batch.Queue(`DELETE FROM turns WHERE key = $1 AND holder = $2 AND waiter IS NULL`, l.key, l.holder)
	batch.Queue(`UPDATE turns SET holder = waiter, waiter = NULL, expires_at = now() + $3::interval WHERE key = $1 AND holder = $2`,
		l.key, l.holder, handoverLifetime)
	_ = l.db.Do(context.Background(), func(ctx context.Context, pool *pgxpool.Pool) error { return pool.SendBatch(ctx, &batch).Close() })
}
