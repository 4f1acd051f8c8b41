package rows

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/database"
	"github.com/sandpit/sandpit/internal/util/fault"
	"github.com/sandpit/sandpit/internal/util/paging"
)

const (
	// keptEnded is how long a terminated MicroVM stays readable, unless it is among the last [engine.KeptTerminated].
	keptEnded = control.MemoLifetime + time.Minute
	// selectRows is followed by a condition.
	selectRows = "SELECT revision, document FROM microvms "
)

var (
	// ErrNoRow is a MicroVM that was never made, or has been forgotten.
	ErrNoRow = errors.New("there is no such MicroVM")
	// ErrNoWorker refuses a row that names a worker which has left.
	ErrNoWorker = errors.New("the worker has left the fleet")
	// ErrNoSnapshot refuses a row whose snapshot is not in the bucket.
	ErrNoSnapshot = errors.New("the snapshot is not in the bucket")

	// Calls take turns for a name or a client token, so this is met only by a gateway that has stalled and lost its turn.
	errRaced = fault.Throttled.Errorf("Another call with the same name or client token came first. Repeat this one.")
)

// MicroVMs is the table of that name. It is safe for concurrent use.
type MicroVMs struct{ DB *database.DB }

func hashToken(clientToken string) []byte {
	if clientToken == "" {
		return nil
	}
	sum := sha256.Sum256([]byte(clientToken))
	return sum[:]
}

func labelsOf(labels map[string]string) (pairs []string) {
	for key, value := range labels {
		pairs = append(pairs, strconv.QuoteToASCII(key)+strconv.QuoteToASCII(value))
	}
	return pairs
}

// changing returns the arguments $1 to $10 of a write: the id, and the columns that a change may set.
func (r *Row) changing() []any {
	document, _ := json.Marshal(r) // a plain struct
	version, ended := r.Version, r.Status.State == engine.Terminated
	if ended {
		version = ""
	}
	var previews []string
	for _, preview := range r.Previews {
		previews = append(previews, preview.ID)
	}
	return []any{r.ID, document, string(r.Status.State), r.Status.State.IsLive(), r.Worker, version, r.Snapshot, previews, r.dueAt(), ended}
}

func explain(err error) error {
	switch {
	case database.Violates(err, "microvms_worker"):
		return ErrNoWorker
	case database.Violates(err, "microvms_snapshot"):
		return ErrNoSnapshot
	case database.Violates(err, "microvms_version"):
		return fault.NotFound.Errorf("The version of the image has just been deleted.")
	case database.Violates(err, "microvms_name"), database.Violates(err, "microvms_client_token"):
		return errRaced
	}
	return err
}

// Insert stores all of the rows or none. They have one client token, and their revision is zero.
func (t MicroVMs) Insert(ctx context.Context, rows ...Row) error {
	err := t.insert(ctx, rows)
	if database.Violates(err, "microvms_client_token") { // a token may be used again once it has expired
		err = t.exec(ctx, "UPDATE microvms SET client_token = NULL WHERE client_token = $1 AND started_at < $2",
			hashToken(rows[0].Launch.ClientToken), time.Now().Add(-control.MemoLifetime))
		if err == nil {
			err = t.insert(ctx, rows)
		}
	}
	return explain(err)
}

func (t MicroVMs) insert(ctx context.Context, rows []Row) error {
	var batch pgx.Batch // which is one transaction
	for _, r := range rows {
		batch.Queue(`
			INSERT INTO microvms (id, document, state, live, worker, version, snapshot, previews, due_at, ended_at,
				revision, position, started_at, image, owner, name, labels, memory_mib, client_token, copy)
			VALUES ($1, $2, $3, $4, nullif($5, ''), nullif($6, ''), nullif($7, ''), $8, $9, CASE WHEN $10 THEN now() END,
				0, $11, $12, $13, $14, nullif($15, ''), $16, $17, $18, $19)`,
			append(r.changing(), paging.Position(r.StartedAt, r.ID), r.StartedAt, database.Text(r.ImageARN), r.Launch.Owner.ID, r.Launch.Name,
				labelsOf(r.Launch.Labels), r.MemoryMiB, hashToken(r.Launch.ClientToken), r.Copy)...)
	}
	return t.DB.Do(ctx, func(ctx context.Context, pool *pgxpool.Pool) error { return pool.SendBatch(ctx, &batch).Close() })
}

// Change stores what edit makes of a row, and returns the row as it then is. If the row was out of date, it reads it
// again and repeats edit. An edit that fails, or finds nothing to do, is not repeated.
func (t MicroVMs) Change(ctx context.Context, row Row, edit func(*Row) error) (_ Row, changed bool, err error) {
	for {
		next := row
		switch err := edit(&next); {
		case err == nil:
			if stored, err := t.update(ctx, &next); err != nil {
				return row, false, err
			} else if stored {
				return next, true, nil
			}
		case errors.Is(err, ErrUnchanged):
			return row, false, nil
		default:
			return row, false, err
		}
		latest, err := t.Get(ctx, row.ID)
		if err != nil {
			return row, false, err
		}
		row = latest
	}
}

func (t MicroVMs) update(ctx context.Context, row *Row) (stored bool, err error) {
	err = t.DB.Do(ctx, func(ctx context.Context, pool *pgxpool.Pool) error {
		tag, err := pool.Exec(ctx, `
			UPDATE microvms SET document = $2, state = $3, live = $4, worker = nullif($5, ''), version = nullif($6, ''), snapshot = nullif($7, ''),
				previews = $8, due_at = $9, ended_at = CASE WHEN $10 THEN coalesce(ended_at, now()) END, revision = revision + 1
			WHERE id = $1 AND revision = $11`, append(row.changing(), row.Revision)...)
		stored = tag.RowsAffected() == 1
		return err
	})
	row.Revision++
	return stored && err == nil, explain(err)
}

// Withdraw removes the row of a launch that is refused, unless it has changed or been promised.
func (t MicroVMs) Withdraw(ctx context.Context, row Row) (removed bool, err error) {
	if row.Promised {
		return false, nil
	}
	err = t.DB.Do(ctx, func(ctx context.Context, pool *pgxpool.Pool) error {
		tag, err := pool.Exec(ctx, "DELETE FROM microvms WHERE id = $1 AND revision = $2 AND worker IS NULL", row.ID, row.Revision)
		removed = tag.RowsAffected() == 1
		return err
	})
	return removed, err
}

// FreeToken lets the client token of a fork that has failed be used again.
func (t MicroVMs) FreeToken(ctx context.Context, clientToken string) error {
	return t.exec(ctx, "UPDATE microvms SET client_token = NULL WHERE client_token = $1", hashToken(clientToken))
}

// TakeDue returns some rows that need looking at, and keeps other gateways from them for a while.
func (t MicroVMs) TakeDue(ctx context.Context, limit int) ([]Row, error) {
	return t.query(ctx, `
		UPDATE microvms SET due_at = $2
		WHERE id = ANY (ARRAY(SELECT id FROM microvms WHERE due_at <= $1 ORDER BY due_at LIMIT $3 FOR UPDATE SKIP LOCKED))
		RETURNING revision, document`, time.Now(), time.Now().Add(answerTime), limit)
}

// ForgetEnded deletes some of the rows that ended long ago, and reports whether there may be more.
func (t MicroVMs) ForgetEnded(ctx context.Context) (more bool, err error) {
	const batch = 2000
	err = t.DB.Do(ctx, func(ctx context.Context, pool *pgxpool.Pool) error {
		tag, err := pool.Exec(ctx, `
			DELETE FROM microvms WHERE id = ANY (ARRAY(
				SELECT id FROM microvms
				WHERE ended_at < now() - $1::interval
					AND ended_at < (SELECT ended_at FROM microvms WHERE ended_at IS NOT NULL ORDER BY ended_at DESC OFFSET $2 LIMIT 1)
				ORDER BY ended_at LIMIT $3 FOR UPDATE SKIP LOCKED))`, keptEnded, engine.KeptTerminated-1, batch)
		more = tag.RowsAffected() == batch
		return err
	})
	return more, err
}

func (t MicroVMs) exec(ctx context.Context, statement string, args ...any) error {
	return exec(ctx, t.DB, statement, args...)
}

func exec(ctx context.Context, db *database.DB, statement string, args ...any) error {
	return db.Do(ctx, func(ctx context.Context, pool *pgxpool.Pool) error {
		_, err := pool.Exec(ctx, statement, args...)
		return err
	})
}

func collect[T any](ctx context.Context, db *database.DB, scan pgx.RowToFunc[T], query string, args ...any) (found []T, err error) {
	err = db.Do(ctx, func(ctx context.Context, pool *pgxpool.Pool) error {
		rows, _ := pool.Query(ctx, query, args...) // CollectRows has its error
		found, err = pgx.CollectRows(rows, scan)
		return err
	})
	return found, err
}
