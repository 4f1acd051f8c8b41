package bundlestore

import (
	"context"
	"encoding/hex"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/sandpit/sandpit/internal/fleet/bucket"
	"github.com/sandpit/sandpit/internal/fleet/bundle"
	"github.com/sandpit/sandpit/internal/fleet/database"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	// writableFor allows for a PUT that began just before its URL expired, and for clocks that differ.
	writableFor    = bucket.URLLifetime + time.Hour
	parallelChecks = 8
)

// Begin does not contact the bucket. It refuses a program for the host that [Store.TrustPrograms] has not recorded.
func (s *Store) Begin(ctx context.Context, manifest bundle.Manifest) (bundle.Upload, error) {
	if err := manifest.Check(); err != nil {
		return bundle.Upload{}, err
	}
	upload := bundle.Upload{ID: newID(), Puts: map[string]bundle.Request{}}
	var lacking []chunk
	err := s.db.InTransaction(ctx, func(ctx context.Context, tx pgx.Tx) error {
		if err := checkPrograms(ctx, tx, manifest); err != nil {
			return err
		}
		stored, err := lockStoredChunks(ctx, tx, manifest)
		if err != nil {
			return err
		}
		batch := &pgx.Batch{}
		queueBundle(batch, upload.ID, manifest, false)
		lacking = queueChunks(batch, upload.ID, manifest, stored)
		return tx.SendBatch(ctx, batch).Close()
	})
	if err != nil {
		return bundle.Upload{}, err
	}
	for _, chunk := range lacking {
		put, err := s.bucket.PresignPut(ctx, chunk.object())
		if err != nil {
			return bundle.Upload{}, err
		}
		upload.Puts[chunk.name()] = bundle.Request(put)
	}
	return upload, nil
}

// content is what two chunks must share for one to stand in for the other.
type content struct {
	name  string
	bytes int64
}

func sumOf(c bundle.Chunk) []byte {
	sum, _ := hex.DecodeString(c.SHA256) // the manifest has been checked
	return sum
}

// lockStoredChunks finds those that need no upload. It locks them in the same order as a sweep does.
func lockStoredChunks(ctx context.Context, tx pgx.Tx, manifest bundle.Manifest) (map[content]uuid.UUID, error) {
	var sums [][]byte
	for _, file := range manifest.Files {
		for _, c := range file.Chunks {
			sums = append(sums, sumOf(c))
		}
	}
	found, err := queryChunks(ctx, tx, `SELECT id, sha256, bytes FROM chunks WHERE sha256 = ANY($1) AND verified ORDER BY id FOR KEY SHARE`, sums)
	stored := map[content]uuid.UUID{}
	for _, c := range found {
		stored[content{c.name(), c.Bytes}] = c.ID
	}
	return stored, err
}

// queueChunks gives a bundle its chunks, and returns those that are new.
func queueChunks(batch *pgx.Batch, id string, manifest bundle.Manifest, known map[content]uuid.UUID) (added []chunk) {
	var used []uuid.UUID
	var inSnapshot []bool
	for _, file := range manifest.Files {
		for _, c := range file.Chunks {
			key := content{c.SHA256, c.Bytes}
			if _, ok := known[key]; !ok {
				known[key] = uuid.New()
				added = append(added, chunk{known[key], sumOf(c), c.Bytes})
				batch.Queue(`INSERT INTO chunks (id, sha256, bytes, writable_until) VALUES ($1, $2, $3, now() + $4::interval)`,
					known[key], sumOf(c), c.Bytes, writableFor)
			}
			used, inSnapshot = append(used, known[key]), append(inSnapshot, file.InSnapshot())
		}
	}
	batch.Queue(`
		INSERT INTO bundle_chunks (bundle, in_snapshot, chunk)
		SELECT DISTINCT $1::text, * FROM unnest($2::boolean[], $3::uuid[])`, id, inSnapshot, used)
	return added
}

// Commit fails with [fault.Conflict] if a chunk has not arrived, or is not what the manifest says.
func (s *Store) Commit(ctx context.Context, id string) error {
	var pending []chunk
	err := s.db.Do(ctx, func(ctx context.Context, pool *pgxpool.Pool) (err error) {
		pending, err = queryChunks(ctx, pool, chunksOfBundle+` AND NOT verified`, database.Text(id))
		return err
	})
	if err != nil {
		return err
	}
	if err := s.verify(ctx, pending); err != nil {
		return err
	}
	return s.db.InTransaction(ctx, func(ctx context.Context, tx pgx.Tx) error {
		updated, err := tx.Exec(ctx, `UPDATE bundles SET committed = true, unused_since = NULL WHERE id = $1`, database.Text(id))
		if err != nil {
			return err
		}
		if updated.RowsAffected() == 0 {
			return orNotFound(pgx.ErrNoRows, id)
		}
		_, err = tx.Exec(ctx, `UPDATE chunks SET verified = true WHERE id = ANY($1)`, idsOf(pending))
		return err
	})
}

func idsOf(chunks []chunk) []uuid.UUID {
	ids := make([]uuid.UUID, len(chunks))
	for i, c := range chunks {
		ids[i] = c.ID
	}
	return ids
}

func (s *Store) verify(ctx context.Context, chunks []chunk) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelChecks)
	for _, chunk := range chunks {
		group.Go(func() error {
			has, err := s.bucket.Has(ctx, chunk.object())
			if err == nil && !has {
				return fault.Conflict.Errorf("Chunk %s did not reach the bucket, or reached it with other bytes.", chunk.name())
			}
			return err
		})
	}
	return group.Wait()
}
