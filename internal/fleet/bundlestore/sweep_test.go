package bundlestore

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/postgres"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// sweepAfter moves every stored time back, and sweeps with a grace of one hour.
func (f fixture) sweepAfter(passed time.Duration) {
	f.t.Helper()
	f.exec(`UPDATE bundles SET unused_since = unused_since - $1::interval`, passed)
	f.exec(`UPDATE chunks SET writable_until = writable_until - $1::interval`, passed)
	f.exec(`UPDATE dropped_chunks SET writable_until = writable_until - $1::interval, delete_at = delete_at - $1::interval`, passed)
	testkit.Check(f.t, f.Sweep(f.t.Context(), time.Hour))
}

func TestABundleGoesOnlyAfterAWholeGrace(t *testing.T) {
	f := newFixture(t, postgres.Database(t))
	kept, id := f.put(map[string]string{"a": "shared"}), f.put(map[string]string{"a": "shared", "b": "own"})
	f.exec(`INSERT INTO holders VALUES ($1)`, kept)
	f.sweepAfter(0)
	f.exec(`INSERT INTO holders VALUES ($1)`, id)
	f.sweepAfter(2 * time.Hour)
	f.exec(`DELETE FROM holders WHERE "the bundle" = $1`, id)
	f.sweepAfter(2 * time.Hour)
	f.sweepAfter(50 * time.Minute)
	testkit.Check(t, f.fetch(id))
	f.sweepAfter(50 * time.Minute)
	f.sweepAfter(50 * time.Minute)
	f.checkObjects(2)

	f.sweepAfter(11 * time.Minute)
	f.checkObjects(1)
	testkit.Check(t, f.fetch(kept))
	if err := f.fetch(id); !fault.NotFound.Has(err) || f.count("dropped_chunks") > 0 {
		t.Errorf("the removed bundle gave %v, and %d chunks wait", err, f.count("dropped_chunks"))
	}
}

func TestAnAbandonedUploadGoesEvenIfItArrivesLate(t *testing.T) {
	f := newFixture(t, postgres.Database(t))
	upload := testkit.Must(f.Begin(t.Context(), f.manifestOf("pages")))(t)
	testkit.Check(t, f.Sweep(t.Context(), 0))
	if f.count("bundles") != 1 {
		t.Fatal("an upload was removed while its URLs were valid")
	}
	f.exec(`UPDATE bundles SET unused_since = now()`)
	testkit.Check(t, f.Sweep(t.Context(), 0))
	if err := f.Commit(t.Context(), upload.ID); !fault.NotFound.Has(err) {
		t.Errorf("its commit got %v", err)
	}
	f.sendZeros(upload)
	f.sweepAfter(writableFor)
	f.checkObjects(0)
	if f.count("chunks")+f.count("dropped_chunks") > 0 {
		t.Error("rows are left")
	}
}

func TestASweepForgetsNothingInAnOutage(t *testing.T) {
	db := postgres.Start(t)
	f := newFixture(t, db.URL)
	f.put(map[string]string{"a": "pages"})
	f.server.Stop()
	if err := f.Sweep(t.Context(), 0); !fault.Unavailable.Has(err) {
		t.Errorf("with the bucket down, a sweep got %v", err)
	}
	db.Stop()
	f.server.Restart()
	if err := f.Sweep(t.Context(), 0); !fault.Unavailable.Has(err) {
		t.Errorf("with the database down, a sweep got %v", err)
	}
	f.checkObjects(1)
	db.Restart()
	testkit.Eventually(t, "a sweep succeeds", func() bool { return f.Sweep(t.Context(), 0) == nil })
	f.checkObjects(0)
}

func TestASweepSparesAChunkThatIsBeingReused(t *testing.T) {
	f, ctx := newFixture(t, postgres.Database(t)), t.Context()
	f.put(map[string]string{"layer": "pages"})
	// These are the steps of Begin, with a sweep in their midst.
	tx, manifest := testkit.Must(f.pool.Begin(ctx))(t), f.manifestOf("pages")
	defer func() { _ = tx.Rollback(context.Background()) }()
	stored := testkit.Must(lockStoredChunks(ctx, tx, manifest))(t)
	swept := make(chan error, 1)
	go func() { swept <- f.Sweep(ctx, 0) }()
	testkit.Eventually(t, "the sweep waits", func() bool {
		return f.count("pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()") > 0
	})
	batch := &pgx.Batch{}
	queueBundle(batch, "next", manifest, false)
	queueChunks(batch, "next", manifest, stored)
	testkit.Check(t, tx.SendBatch(ctx, batch).Close())
	testkit.Check(t, tx.Commit(ctx))
	testkit.Check(t, <-swept)
	testkit.Check(t, f.Commit(ctx, "next"))
	testkit.Check(t, f.fetch("next"))
}

func TestSweepsRaceWithWorkers(t *testing.T) {
	f, ctx := newFixture(t, postgres.Database(t)), t.Context()
	var sweeps, workers errgroup.Group
	sweeping, stop := context.WithCancel(ctx)
	defer stop()
	for range 2 {
		sweeps.Go(func() (err error) {
			for ; err == nil && sweeping.Err() == nil; time.Sleep(time.Millisecond) {
				err = f.Sweep(ctx, 0)
			}
			return err
		})
	}
	for range 3 {
		dir, worker := testkit.WriteTree(t, t.TempDir(), map[string]string{"a": "one", "b": "two"}), f.newWorker()
		workers.Go(func() error {
			for held := 0; held < 10; {
				id, err := worker.PutSnapshot(ctx, dir)
				if err != nil {
					return err
				}
				// With no grace, a sweep may be first.
				if _, err := f.pool.Exec(ctx, `INSERT INTO holders VALUES ($1)`, id); err != nil && ctx.Err() == nil {
					continue
				}
				if err := f.fetch(id); err != nil {
					return fmt.Errorf("fetching a bundle that is held: %w", err)
				}
				if _, err := f.pool.Exec(ctx, `DELETE FROM holders WHERE "the bundle" = $1`, id); err != nil {
					return err
				}
				held++
			}
			return nil
		})
	}
	testkit.Check(t, workers.Wait())
	stop()
	testkit.Check(t, sweeps.Wait())
	testkit.Check(t, f.Sweep(ctx, 0))
	f.checkObjects(0)
}

func TestASweepGoesBeyondOneStep(t *testing.T) {
	f := newFixture(t, postgres.Database(t))
	f.exec(`INSERT INTO bundles (id, committed) SELECT n::text, true FROM generate_series(1, $1) AS n`, markStep+3*removeStep)
	f.exec(`INSERT INTO holders SELECT n::text FROM generate_series(1, $1) AS n`, markStep)
	testkit.Check(t, f.Sweep(t.Context(), 0))
	if left := f.count("bundles"); left != markStep {
		t.Errorf("%d bundles are left, want %d", left, markStep)
	}
}
