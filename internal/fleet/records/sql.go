package records

import (
	"context"
	"crypto/sha256"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sandpit/sandpit/internal/fleet/database"
)

func exec(ctx context.Context, db *database.DB, sql string, args ...any) error {
	return db.Do(ctx, func(ctx context.Context, pool *pgxpool.Pool) error {
		_, err := pool.Exec(ctx, sql, args...)
		return err
	})
}

// hash fits a caller's text, of any length, into an index.
func hash(key string) []byte {
	sum := sha256.Sum256([]byte(key))
	return sum[:]
}
