// Package bundlestore is the gateways' side of package bundle: it keeps manifests in the database, and chunks in the bucket.
//
// Each upload of a chunk has an object of its own, which other bundles use only once it has been verified. Whoever is about to
// use a bundle or a chunk holds a lock on its row, and [Store.Sweep] looks for uses again once it has that lock.
package bundlestore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sandpit/sandpit/internal/fleet/bucket"
	"github.com/sandpit/sandpit/internal/fleet/bundle"
	"github.com/sandpit/sandpit/internal/fleet/database"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// Store implements [bundle.Store]. Any number may share a database and a bucket.
type Store struct {
	db     *database.DB
	bucket *bucket.Bucket
}

var _ bundle.Store = (*Store)(nil)

func New(db *database.DB, b *bucket.Bucket) *Store { return &Store{db, b} }

// chunk is a row of chunks.
type chunk struct {
	ID     uuid.UUID
	SHA256 []byte
	Bytes  int64
}

func (c chunk) name() string { return fmt.Sprintf("%x", c.SHA256) }

// key is a stored format.
func (c chunk) key() string { return fmt.Sprintf("chunks/%x.%s", c.SHA256, c.ID) }

func (c chunk) object() bucket.Object {
	return bucket.Object{Key: c.key(), Bytes: c.Bytes, SHA256: c.SHA256}
}

// querier is a pool or a transaction.
type querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

func queryChunks(ctx context.Context, db querier, sql string, args ...any) ([]chunk, error) {
	rows, _ := db.Query(ctx, sql, args...) // the rows have the error
	return pgx.CollectRows(rows, pgx.RowToStructByPos[chunk])
}

func queryColumn[T any](ctx context.Context, db querier, sql string, args ...any) ([]T, error) {
	rows, _ := db.Query(ctx, sql, args...)
	return pgx.CollectRows(rows, pgx.RowTo[T])
}

const chunksOfBundle = `SELECT id, sha256, bytes FROM chunks WHERE id IN (SELECT chunk FROM bundle_chunks WHERE bundle = $1)`

func newID() string { return "bundle-" + strings.ToLower(rand.Text()) }

func orNotFound(err error, id string) error {
	if errors.Is(err, pgx.ErrNoRows) {
		return fault.NotFound.Errorf("Bundle %.80q has been removed, or was never stored.", id)
	}
	return err
}

// Open starts the bundle's grace afresh, if nothing refers to it. It does not contact the bucket.
func (s *Store) Open(ctx context.Context, id string) (bundle.Download, error) {
	download := bundle.Download{Gets: map[string]bundle.Request{}}
	var chunks []chunk
	err := s.db.Do(ctx, func(ctx context.Context, pool *pgxpool.Pool) error {
		batch, id := &pgx.Batch{}, database.Text(id)
		batch.Queue(`UPDATE bundles SET unused_since = NULL WHERE id = $1 AND committed AND unused_since IS NOT NULL`, id)
		batch.Queue(chunksOfBundle, id).Query(func(rows pgx.Rows) (err error) {
			chunks, err = pgx.CollectRows(rows, pgx.RowToStructByPos[chunk])
			return err
		})
		// This comes last, so that a bundle that is removed meanwhile is not found without its chunks.
		batch.Queue(`SELECT manifest FROM bundles WHERE id = $1 AND committed`, id).QueryRow(func(row pgx.Row) error {
			return row.Scan(&download.Manifest)
		})
		return pool.SendBatch(ctx, batch).Close()
	})
	if err != nil {
		return bundle.Download{}, orNotFound(err, id)
	}
	for _, chunk := range chunks {
		get, err := s.bucket.PresignGet(ctx, chunk.key())
		if err != nil {
			return bundle.Download{}, err
		}
		download.Gets[chunk.name()] = bundle.Request(get)
	}
	return download, nil
}

// IsCommitted is false for a bundle that does not exist.
func (s *Store) IsCommitted(ctx context.Context, id string) (committed bool, err error) {
	err = s.db.Do(ctx, func(ctx context.Context, pool *pgxpool.Pool) error {
		return pool.QueryRow(ctx, `SELECT EXISTS (SELECT FROM bundles WHERE id = $1 AND committed)`, database.Text(id)).Scan(&committed)
	})
	return committed, err
}

// Sizes returns the length of a committed bundle's disk, and the stored bytes of its snapshot's files.
func (s *Store) Sizes(ctx context.Context, id string) (diskBytes, snapshotBytes int64, err error) {
	err = s.db.Do(ctx, func(ctx context.Context, pool *pgxpool.Pool) error {
		return pool.QueryRow(ctx, `SELECT disk_bytes, snapshot_bytes FROM bundles WHERE id = $1 AND committed`, database.Text(id)).
			Scan(&diskBytes, &snapshotBytes)
	})
	return diskBytes, snapshotBytes, orNotFound(err, id)
}

// SnapshotBytes returns the stored bytes of these bundles' snapshots. What they share counts once, and an unknown id not at all.
func (s *Store) SnapshotBytes(ctx context.Context, ids []string) (bytes int64, err error) {
	storable := make([]string, len(ids))
	for i, id := range ids {
		storable[i] = database.Text(id)
	}
	err = s.db.Do(ctx, func(ctx context.Context, pool *pgxpool.Pool) error {
		return pool.QueryRow(ctx, `
			SELECT coalesce(sum(bytes), 0)::bigint FROM (
				SELECT DISTINCT sha256, bytes FROM chunks
				WHERE id IN (SELECT chunk FROM bundle_chunks WHERE bundle = ANY($1) AND in_snapshot)) AS used`, storable).Scan(&bytes)
	})
	return bytes, err
}

// WithSnapshot makes a committed bundle of one's disk and programs and another's snapshot. It does not contact the bucket.
func (s *Store) WithSnapshot(ctx context.Context, imageID, snapshotID string) (string, error) {
	id := newID()
	err := s.db.InTransaction(ctx, func(ctx context.Context, tx pgx.Tx) error {
		image, err := lockManifest(ctx, tx, imageID)
		if err != nil {
			return err
		}
		snapshot, err := lockManifest(ctx, tx, snapshotID)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(image.Files, isDisk) || !slices.ContainsFunc(snapshot.Files, bundle.File.InSnapshot) {
			return fault.Invalid.Errorf("Bundle %s has no disk, or bundle %s has no snapshot.", imageID, snapshotID)
		}
		joined := bundle.Manifest{Files: slices.Concat(
			slices.DeleteFunc(image.Files, bundle.File.InSnapshot),
			slices.DeleteFunc(snapshot.Files, func(f bundle.File) bool { return !f.InSnapshot() }))}
		if err := joined.Check(); err != nil {
			return err
		}
		batch := &pgx.Batch{}
		queueBundle(batch, id, joined, true)
		batch.Queue(`
			INSERT INTO bundle_chunks (bundle, in_snapshot, chunk) SELECT $1, in_snapshot, chunk FROM bundle_chunks
			WHERE bundle = $2 AND NOT in_snapshot OR bundle = $3 AND in_snapshot`, id, imageID, snapshotID)
		return tx.SendBatch(ctx, batch).Close()
	})
	if err != nil {
		return "", err
	}
	return id, nil
}

func isDisk(f bundle.File) bool { return f.Name == bundle.DiskName }

func lockManifest(ctx context.Context, tx pgx.Tx, id string) (manifest bundle.Manifest, err error) {
	err = tx.QueryRow(ctx, `SELECT manifest FROM bundles WHERE id = $1 AND committed FOR KEY SHARE`, database.Text(id)).Scan(&manifest)
	return manifest, orNotFound(err, id)
}

func queueBundle(batch *pgx.Batch, id string, manifest bundle.Manifest, committed bool) {
	var diskBytes, snapshotBytes int64
	for _, file := range manifest.Files {
		if isDisk(file) {
			diskBytes = file.Size
		} else if file.InSnapshot() {
			snapshotBytes += file.StoredBytes()
		}
	}
	batch.Queue(`
		INSERT INTO bundles (id, manifest, disk_bytes, snapshot_bytes, committed, unused_since)
		VALUES ($1, $2, $3, $4, $5, CASE WHEN NOT $5 THEN now() + $6::interval END)`,
		id, manifest, diskBytes, snapshotBytes, committed, bucket.URLLifetime)
}
