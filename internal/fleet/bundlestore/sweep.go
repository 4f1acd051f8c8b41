package bundlestore

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sandpit/sandpit/internal/fleet/bucket"
)

const (
	// Each step is one short transaction, over so many bundles.
	markStep, removeStep = 5000, 200
	// sweepLock is the number of an advisory lock: "bundles" in ASCII.
	sweepLock = 0x62756e646c6573
	// deleteLease keeps other gateways from the objects that one is deleting.
	deleteLease = 2 * time.Minute
)

var errOtherSweep = errors.New("another gateway is sweeping")

// Sweep removes the bundles to which no foreign key has referred for the whole grace, and then the objects that no bundle has.
// An upload counts as unused from the time its URLs expire.
//
// The grace runs from the first sweep that finds a bundle unused. It starts again if a later one finds a reference, or the
// bundle is opened. Any number of gateways may sweep at once, and all but one soon return.
func (s *Store) Sweep(ctx context.Context, grace time.Duration) error {
	err := s.removeUnused(ctx, grace)
	if errors.Is(err, errOtherSweep) {
		err = nil
	}
	return errors.Join(err, s.deleteObjects(ctx))
}

func (s *Store) removeUnused(ctx context.Context, grace time.Duration) error {
	for after, isDone := "", false; !isDone; {
		err := s.step(ctx, func(ctx context.Context, tx pgx.Tx, isUsed string) (err error) {
			after, isDone, err = mark(ctx, tx, isUsed, after)
			return err
		})
		if err != nil {
			return err
		}
	}
	for isDone := false; !isDone; {
		err := s.step(ctx, func(ctx context.Context, tx pgx.Tx, isUsed string) (err error) {
			isDone, err = remove(ctx, tx, isUsed, grace)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// step runs alone among all gateways. It is given an SQL condition that holds if something refers to the bundle b.
func (s *Store) step(ctx context.Context, run func(ctx context.Context, tx pgx.Tx, isUsed string) error) error {
	return s.db.InTransaction(ctx, func(ctx context.Context, tx pgx.Tx) error {
		var isAlone bool
		// The planner overrates these statements, and would spend longer compiling than running them.
		if err := tx.QueryRow(ctx, `SELECT pg_try_advisory_xact_lock($1), set_config('jit', 'off', true)`, sweepLock).Scan(&isAlone, nil); err != nil {
			return err
		}
		if !isAlone {
			return errOtherSweep
		}
		// From the catalog, so that a gateway also respects the tables of a later release. OFFSET keeps each to a look-up by index.
		uses, err := queryColumn[string](ctx, tx, `
			SELECT format('EXISTS (SELECT FROM %s AS r WHERE r.%I = b.id OFFSET 0)', conrelid::regclass, attname)
			FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = conkey[1]
			WHERE contype = 'f' AND confrelid = 'bundles'::regclass AND conrelid <> 'bundle_chunks'::regclass
			ORDER BY 1`)
		if err != nil {
			return err
		}
		return run(ctx, tx, "("+strings.Join(append(uses, "false"), " OR ")+")")
	})
}

// mark notes which of the next bundles have become unused, or used again. It writes to no others.
func mark(ctx context.Context, tx pgx.Tx, isUsed, after string) (last string, isDone bool, err error) {
	var count int
	err = tx.QueryRow(ctx, `
		WITH page AS (SELECT id, unused_since FROM bundles WHERE id > $1 ORDER BY id LIMIT $2),
		changed AS (SELECT id, unused_since FROM page AS b WHERE (unused_since IS NOT NULL) = `+isUsed+`),
		marked AS (
			UPDATE bundles SET unused_since = CASE WHEN changed.unused_since IS NULL THEN clock_timestamp() END
			FROM changed WHERE bundles.id = changed.id)
		SELECT count(*), coalesce(max(id), '') FROM page`, after, markStep).Scan(&count, &last)
	return last, count < markStep, err
}

// remove removes some bundles whose grace is over, and drops the chunks that only they had.
func remove(ctx context.Context, tx pgx.Tx, isUsed string, grace time.Duration) (isDone bool, err error) {
	due, err := queryColumn[string](ctx, tx, `
		SELECT id FROM bundles AS b WHERE unused_since <= now() - $1::interval AND NOT `+isUsed+`
		ORDER BY unused_since LIMIT $2 FOR UPDATE SKIP LOCKED`, grace, removeStep)
	if err != nil || len(due) == 0 {
		return true, err
	}
	// Only a statement that begins after the lock sees every reference that was made before it. So too for the chunks.
	freed, err := queryColumn[uuid.UUID](ctx, tx, `
		WITH removed AS (DELETE FROM bundles AS b WHERE id = ANY($1) AND NOT `+isUsed+` RETURNING id)
		DELETE FROM bundle_chunks WHERE bundle IN (SELECT id FROM removed) RETURNING chunk`, due)
	if err != nil {
		return false, err
	}
	const isOrphan = `id = ANY($1) AND NOT EXISTS (SELECT FROM bundle_chunks WHERE chunk = chunks.id OFFSET 0)`
	orphans, err := queryColumn[uuid.UUID](ctx, tx, `SELECT id FROM chunks WHERE `+isOrphan+` ORDER BY id FOR UPDATE`, freed)
	if err != nil {
		return false, err
	}
	_, err = tx.Exec(ctx, `
		WITH dropped AS (DELETE FROM chunks WHERE `+isOrphan+` RETURNING id, sha256, writable_until)
		INSERT INTO dropped_chunks (id, sha256, writable_until) SELECT * FROM dropped`, orphans)
	return len(due) < removeStep, err
}

// deleteObjects deletes those of dropped chunks. One whose upload could still arrive is deleted again when it no longer can.
func (s *Store) deleteObjects(ctx context.Context) error {
	for {
		var due []chunk
		err := s.db.Do(ctx, func(ctx context.Context, pool *pgxpool.Pool) (err error) {
			due, err = queryChunks(ctx, pool, `
				UPDATE dropped_chunks SET delete_at = now() + $1::interval WHERE id = ANY(ARRAY(
					SELECT id FROM dropped_chunks WHERE delete_at <= now() ORDER BY delete_at LIMIT $2 FOR UPDATE SKIP LOCKED))
				RETURNING id, sha256, 0::bigint`, deleteLease, bucket.MaxDeletes)
			return err
		})
		if err != nil || len(due) == 0 {
			return err
		}
		keys := make([]string, len(due))
		for i, c := range due {
			keys[i] = c.key()
		}
		deleteErr := s.bucket.Delete(ctx, keys...)
		err = s.db.Do(ctx, func(ctx context.Context, pool *pgxpool.Pool) error {
			batch := &pgx.Batch{}
			if deleteErr != nil {
				batch.Queue(`UPDATE dropped_chunks SET delete_at = now() WHERE id = ANY($1)`, idsOf(due))
			} else {
				// The lease tells when the deletion began.
				batch.Queue(`DELETE FROM dropped_chunks WHERE id = ANY($1) AND writable_until <= delete_at - $2::interval`, idsOf(due), deleteLease)
				batch.Queue(`UPDATE dropped_chunks SET delete_at = writable_until WHERE id = ANY($1)`, idsOf(due))
			}
			return pool.SendBatch(ctx, batch).Close()
		})
		if err := errors.Join(deleteErr, err); err != nil || len(due) < bucket.MaxDeletes {
			return err
		}
	}
}
