package lines

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/monitor/alarm"
)

// repeatWindow is how long a change to the state that was last reported counts as the same change. After it, the way out of
// that state must have gone unreported, and a second report is better than none.
const repeatWindow = time.Minute

// FirstToReport records a change of an alarm's state, and is true for only one of the gateways that see it. Call it for every
// change, in order, even if there is no webhook: a gateway that starts later takes its alarms' states from this record.
func (s *Store) FirstToReport(ctx context.Context, change monitor.AlarmChange) (first bool, _ error) {
	image, name := raw(change.Image), raw(change.Filter)
	err := s.db.InTransaction(ctx, func(ctx context.Context, tx pgx.Tx) error {
		var changes []monitor.AlarmChange
		var body []byte
		err := tx.QueryRow(ctx, `
			INSERT INTO log_filters AS f (image, name, began) VALUES ($1, $2, log_now())
			ON CONFLICT (image, name) DO UPDATE SET began = f.began RETURNING changes`, image, name).Scan(&body)
		if err == nil {
			err = json.Unmarshal(body, &changes)
		}
		if err != nil || len(changes) > 0 && !follows(change, changes[len(changes)-1]) {
			return err
		}
		if body, err = json.Marshal(append(changes[max(0, len(changes)+1-monitor.KeptChanges):], change)); err != nil {
			return err
		}
		first = true
		_, err = tx.Exec(ctx, "UPDATE log_filters SET changes = $3 WHERE image = $1 AND name = $2", image, name, body)
		return err
	})
	return first && err == nil, err
}

// follows reports whether a change is news. One from the same evaluation as the last, or from an earlier one, never is.
func follows(change, last monitor.AlarmChange) bool {
	later := change.Time.Truncate(alarm.Interval).Sub(last.Time.Truncate(alarm.Interval))
	return later > 0 && (change.To != last.To || later > repeatWindow)
}

// joinFilter returns when the first gateway began to watch a filter with this pattern, and its alarm's changes since then.
func (s *Store) joinFilter(ctx context.Context, imageARN string, t monitor.Tally) (began time.Time, changes []monitor.AlarmChange, _ error) {
	var microseconds int64
	var body []byte
	err := s.row(ctx, `
		INSERT INTO log_filters AS f (image, name, pattern, began) VALUES ($1, $2, $3, $4)
		ON CONFLICT (image, name) DO UPDATE SET pattern = $3,
			began = CASE WHEN f.pattern <> $3 THEN $4 ELSE f.began END,
			changes = CASE WHEN f.pattern <> $3 THEN excluded.changes ELSE f.changes END
		RETURNING began, changes`, []any{raw(imageARN), raw(t.Name), raw(t.Pattern), t.Since.UnixMicro()}, &microseconds, &body)
	if err == nil {
		err = json.Unmarshal(body, &changes)
	}
	if err != nil {
		return began, nil, fmt.Errorf("reading the record of the filter %q: %w", t.Name, err)
	}
	return time.UnixMicro(microseconds), changes, nil
}

// forgetFilter leaves alone a later filter of the same name.
func (s *Store) forgetFilter(ctx context.Context, imageARN, name string, began time.Time) error {
	return s.db.Do(ctx, func(ctx context.Context, pool *pgxpool.Pool) error {
		_, err := pool.Exec(ctx, "DELETE FROM log_filters WHERE image = $1 AND name = $2 AND began = $3", raw(imageARN), raw(name), began.UnixMicro())
		return err
	})
}
