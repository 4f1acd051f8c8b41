package records

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sandpit/sandpit/internal/fleet/database"
)

const (
	tombstoneLifetime = 24 * time.Hour
	// sweepBatch keeps each statement well within a call's time.
	sweepBatch = 5000
)

// Sweep deletes the memos, leases and tombstones that have expired. Several gateways may call it at once.
func Sweep(ctx context.Context, db *database.DB) error {
	return errors.Join(sweepExpired(ctx, db, "memos"), sweepExpired(ctx, db, "turns"), sweepTombstones(ctx, db))
}

func sweepExpired(ctx context.Context, db *database.DB, table string) (err error) {
	sql := fmt.Sprintf(`DELETE FROM %s WHERE key = ANY (ARRAY(SELECT key FROM %[1]s WHERE expires_at < now() LIMIT $1 FOR UPDATE SKIP LOCKED))`, table)
	for more := true; more && err == nil; {
		err = db.Do(ctx, func(ctx context.Context, pool *pgxpool.Pool) error {
			deleted, err := pool.Exec(ctx, sql, sweepBatch)
			more = deleted.RowsAffected() == sweepBatch
			return err
		})
	}
	return err
}

func sweepTombstones(ctx context.Context, db *database.DB) error {
	const expired = `records WHERE record IS NULL AND changed_at < now() - $1::interval`
	return db.InTransaction(ctx, func(ctx context.Context, tx pgx.Tx) error {
		// The revision is locked before any record, as in a write.
		locked, err := tx.Exec(ctx, `SELECT FROM revision WHERE EXISTS (SELECT FROM `+expired+`) FOR UPDATE`, tombstoneLifetime)
		if err != nil || locked.RowsAffected() == 0 {
			return err
		}
		_, err = tx.Exec(ctx, `
			WITH deleted AS (DELETE FROM `+expired+` RETURNING revision)
			UPDATE revision SET swept = greatest(swept, (SELECT max(deleted.revision) FROM deleted))`, tombstoneLifetime)
		return err
	})
}
