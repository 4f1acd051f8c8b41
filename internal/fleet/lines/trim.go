package lines

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sandpit/sandpit/internal/monitor"
)

const (
	// shares divides the budget. A MicroVM may use more than one share only while the store is within its budget.
	shares = 32
	// trimSteps divides the budget into the most that one deletion drops.
	trimSteps = 1024

	// keepEvents is how long a gateway can be cut off, and still count all that happened meanwhile.
	keepEvents = 10 * time.Minute
	// keepSenders is how long a repeated batch is recognised.
	keepSenders = 7 * 24 * time.Hour
	// A terminated MicroVM keeps its timeline for an hour, and after that while it is one of the last keptEnded.
	keepEnded, keptEnded = time.Hour, 1000
	// maxTimelines bounds those of live MicroVMs, and those of terminated ones.
	maxTimelines = 1_000_000
	// sweepRows is the most that one statement deletes.
	sweepRows = 5000
)

// Retain says how long a source's lines are kept. Zero is for as long as there is room.
func (s *Store) Retain(ctx context.Context, source string, retention time.Duration) error {
	return s.run(ctx, func(batch *pgx.Batch) {
		batch.Queue("SELECT set_config('synchronous_commit', NULL, true)") // unlike a line, this is worth waiting for
		batch.Queue(`
			INSERT INTO log_sources AS s (name, retention) SELECT $1, nullif($2::bigint, 0)
			WHERE nullif($2, 0) IS DISTINCT FROM (SELECT retention FROM log_sources WHERE name = $1)
			ON CONFLICT (name) DO UPDATE SET retention = excluded.retention`, raw(source), retention.Microseconds())
	})
}

// Expire deletes the lines that are past their retention. Readers already skip them.
func (s *Store) Expire(ctx context.Context) error {
	sources, err := query(ctx, s, pgx.RowTo[int64], "SELECT id FROM log_sources WHERE retention IS NOT NULL AND bytes > 0")
	for _, source := range sources {
		for freed := int64(1); err == nil && freed > 0; {
			err = s.row(ctx, "CALL log_expire($1, NULL)", []any{source}, &freed)
		}
	}
	return err
}

// trim drops lines until the store is within its budget, or it has freed enough.
func (s *Store) trim(ctx context.Context, enough int64) error {
	budget := s.options.BudgetBytes
	for freed := int64(1); freed > 0 && enough > 0; enough -= freed {
		if err := s.row(ctx, "CALL log_trim($1, $2, $3, NULL)", []any{budget, budget / shares, budget / trimSteps}, &freed); err != nil {
			return fmt.Errorf("dropping old log lines: %w", err)
		}
	}
	return nil
}

// Sweep deletes the events and timelines that are no longer needed, and any lines beyond the budget. Several gateways may sweep
// at once.
func (s *Store) Sweep(ctx context.Context) error {
	var now int64
	if err := s.row(ctx, "SELECT log_now()", nil, &now); err != nil {
		return err
	}
	return s.sweep(ctx, time.UnixMicro(now))
}

func (s *Store) sweep(ctx context.Context, now time.Time) error {
	const nthTimeline = "(SELECT since FROM log_timelines WHERE ended = %t ORDER BY since DESC OFFSET %d - 1 LIMIT 1)"
	ago := func(d time.Duration) int64 { return now.Add(-d).UnixMicro() }
	// Each cutoff is found once, and then the rows below it are deleted a few at a time.
	for _, old := range []struct{ table, below, cutoff string }{
		{"log_events", "NOT refusals AND id", fmt.Sprint(ago(keepEvents))},
		{"log_events", "refusals AND id", fmt.Sprintf("least(%d, (SELECT min(id) FROM log_recent_refusals))", ago(keepEvents))},
		{"log_activity", "step", fmt.Sprint(ago(monitor.History + monitor.Step))},
		{"log_senders", "seen", fmt.Sprint(ago(keepSenders))},
		{"log_timelines", "ended AND since", fmt.Sprintf("least(%d, coalesce("+nthTimeline+", 0))", ago(keepEnded), true, keptEnded)},
		{"log_timelines", "ended AND since", fmt.Sprintf(nthTimeline, true, maxTimelines)},
		{"log_timelines", "NOT ended AND since", fmt.Sprintf(nthTimeline, false, maxTimelines)},
	} {
		cutoff, err := query(ctx, s, pgx.RowTo[int64], "SELECT coalesce("+old.cutoff+", 0)::bigint")
		if err == nil {
			err = s.deleteBelow(ctx, old.table, old.below, cutoff[0])
		}
		if err != nil {
			return fmt.Errorf("sweeping %s: %w", old.table, err)
		}
	}
	return s.trim(ctx, math.MaxInt64)
}

// deleteBelow skips locked rows, so that it never waits for a write or for another sweep.
func (s *Store) deleteBelow(ctx context.Context, table, below string, cutoff int64) error {
	for {
		deleted, err := query(ctx, s, pgx.RowTo[int], fmt.Sprintf(`
			WITH gone AS (
				DELETE FROM %[1]s WHERE ctid = ANY (ARRAY(SELECT ctid FROM %[1]s WHERE %[2]s < $1 LIMIT %[3]d FOR UPDATE SKIP LOCKED))
				RETURNING 1
			) SELECT count(*) FROM gone`, table, below, sweepRows), cutoff)
		if err != nil || deleted[0] < sweepRows {
			return err
		}
	}
}
