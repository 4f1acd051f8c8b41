package records

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/fleet/database"
)

// foreignKeyViolation and restrictViolation are PostgreSQL's codes.
const foreignKeyViolation, restrictViolation = "23503", "23001"

// Write is [catalog.Shared.Write].
func (m *Mirror) Write(revision int64, kind, key string, record any, show func()) (err error) {
	id := recordID{kind, key}
	var data []byte
	if record != nil {
		if data, err = json.Marshal(record); err != nil {
			return fmt.Errorf("encoding the %s %s: %w", kind, key, err)
		}
	}
	held := false
	err = m.db.InTransaction(context.Background(), func(ctx context.Context, tx pgx.Tx) error {
		advanced, err := tx.Exec(ctx, `UPDATE revision SET latest = latest + 1 WHERE latest = $1`, revision)
		if err != nil {
			return err
		}
		if advanced.RowsAffected() == 0 {
			return catalog.ErrStale
		}
		if err := put(ctx, tx, id, revision+1, data); err != nil {
			return err
		}
		if kind == catalog.ImageKind {
			image, _ := record.(catalog.Image) // a deleted one has no versions
			if err := putVersions(ctx, tx, key, image); err != nil {
				return err
			}
		}
		// Held across the commit, or a refresh could apply the change before show.
		m.showing.Lock()
		held = true
		if m.revision.Load() != revision {
			return catalog.ErrStale
		}
		return nil
	})
	if !held {
		return err
	}
	defer m.showing.Unlock()
	if err == nil {
		show()
		m.noteLocked(id, data)
		m.revision.Store(revision + 1)
	}
	return err
}

// put needs the lock on the revision's row, which makes revisions commit in order. Nil data is a tombstone.
func put(ctx context.Context, tx pgx.Tx, id recordID, revision int64, data []byte) error {
	_, err := tx.Exec(ctx, `
		INSERT INTO records (kind, key, revision, record) VALUES ($1, $2, $3, $4)
		ON CONFLICT (kind, key) DO UPDATE SET revision = $3, record = $4, changed_at = now()`,
		id.kind, []byte(id.key), revision, data)
	return err
}

// putVersions lists the versions that can be launched. Foreign keys then keep their bundles, and keep them for their MicroVMs.
func putVersions(ctx context.Context, tx pgx.Tx, imageARN string, image catalog.Image) error {
	bundles := []string{} // nil would be NULL
	for _, version := range image.Versions {
		if version.Result != nil && version.State != catalog.Deleting {
			bundles = append(bundles, database.Text(version.Result.Image.Bundle.ID))
		}
	}
	imageARN = database.Text(imageARN)
	_, err := tx.Exec(ctx, `DELETE FROM versions WHERE image = $1 AND bundle <> ALL ($2)`, imageARN, bundles)
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && (refusal.Code == foreignKeyViolation || refusal.Code == restrictViolation) {
		return catalog.ErrInUse
	}
	if err != nil {
		return err
	}
	_, err = tx.Exec(ctx, `
		INSERT INTO versions (bundle, image)
		SELECT unnest($2::text[]), $1 EXCEPT SELECT bundle, image FROM versions WHERE image = $1`, imageARN, bundles)
	if database.Violates(err, "versions_bundle_fkey") || database.Violates(err, "versions_pkey") {
		return fmt.Errorf("%w: %w", catalog.ErrNoFiles, err)
	}
	return err
}
