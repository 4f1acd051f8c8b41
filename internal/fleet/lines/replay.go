package lines

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sandpit/sandpit/internal/monitor"
)

// maxReplayedSteps bounds the activity that is replayed. It is an hour of about 1,400 owners who launch all the time.
const maxReplayedSteps = 500_000

// replay gives the monitor the past, and says where the events go on from.
func (f *follower) replay(ctx context.Context) error {
	var (
		newest   int64
		activity []monitor.OwnedActivity
		refusals [][]byte
	)
	// In one snapshot, each event is either in the summary or after it.
	snapshot := pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}
	err := f.store.db.Do(ctx, func(ctx context.Context, pool *pgxpool.Pool) error {
		return pgx.BeginTxFunc(ctx, pool, snapshot, func(tx pgx.Tx) error {
			err := tx.QueryRow(ctx, "SELECT newest, ARRAY(SELECT body FROM log_recent_refusals WHERE id > $1 ORDER BY id) FROM log_head",
				f.eventsAfter).Scan(&newest, &refusals)
			if err != nil {
				return err
			}
			rows, _ := tx.Query(ctx, `
				SELECT * FROM (
					SELECT step, image, owner, launches, failures,
						starts, start_sum / greatest(starts, 1), start_max, resumes, resume_sum / greatest(resumes, 1), resume_max
					FROM log_activity ORDER BY step DESC LIMIT $1
				) latest ORDER BY step`, maxReplayedSteps)
			activity, err = pgx.CollectRows(rows, readActivity)
			return err
		})
	})
	if err != nil {
		return err
	}

	f.monitor.SetActivity(activity)
	for _, body := range refusals {
		for _, r := range f.decode(body).Refusals {
			f.monitor.ListRefusal(r.Time, r.Image, r.MicroVM, r.Refused())
		}
	}
	if f.last.now.IsZero() {
		f.first = newest
	}
	f.eventsAfter = newest
	return nil
}

func readActivity(row pgx.CollectableRow) (a monitor.OwnedActivity, _ error) {
	var step int64
	var image, owner []byte
	err := row.Scan(&step, &image, &owner, &a.Launches, &a.Failures,
		&a.Launch.Count, &a.Launch.MeanMillis, &a.Launch.MaxMillis, &a.Resume.Count, &a.Resume.MeanMillis, &a.Resume.MaxMillis)
	a.Time, a.Image, a.Owner = time.UnixMicro(step), string(image), string(owner)
	return a, err
}
