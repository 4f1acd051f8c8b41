package records

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/fleet/database"
)

// Memos are small values that every gateway can recall. They are safe for concurrent use.
type Memos struct{ db *database.DB }

func NewMemos(db *database.DB) *Memos { return &Memos{db} }

// Remember keeps a value for [control.MemoLifetime], in place of any earlier one.
func (m *Memos) Remember(key string, value []byte) error {
	return exec(context.Background(), m.db, `
		INSERT INTO memos (key, value, expires_at) VALUES ($1, coalesce($2::bytea, ''), now() + $3::interval)
		ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at`, hash(key), value, control.MemoLifetime)
}

// Recall returns nil if there is none.
func (m *Memos) Recall(key string) (value []byte, err error) {
	err = m.db.Do(context.Background(), func(ctx context.Context, pool *pgxpool.Pool) error {
		return pool.QueryRow(ctx, `SELECT value FROM memos WHERE key = $1 AND expires_at > now()`, hash(key)).Scan(&value)
	})
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	return value, err
}
