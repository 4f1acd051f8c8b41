package lines

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sandpit/sandpit/internal/monitor"
)

// maxBlankMoments bounds what a timeline can say it has dropped.
const maxBlankMoments = 10_000

// Timelines returns a MicroVM's moments, oldest first. All but the last 100 are blank, since a monitor only counts those.
func (s *Store) Timelines(ctx context.Context, microVM string) ([]monitor.Moment, error) {
	type timeline struct {
		Total   int
		Moments []string
	}
	found, err := query(ctx, s, pgx.RowToStructByPos[timeline], "SELECT total, moments FROM log_timelines WHERE microvm = $1", raw(microVM))
	if err != nil || len(found) == 0 {
		return nil, err
	}
	bodies := found[0].Moments
	blank := min(found[0].Total-len(bodies), maxBlankMoments)
	moments := make([]monitor.Moment, blank+len(bodies))
	for i, body := range bodies {
		if err := json.Unmarshal([]byte(body), &moments[blank+i]); err != nil {
			return nil, fmt.Errorf("reading the timeline of %s: %w", microVM, err)
		}
	}
	// A MicroVM that moves has moments from several senders, which may arrive in any order.
	slices.SortStableFunc(moments[blank:], func(a, b monitor.Moment) int { return a.Time.Compare(b.Time) })
	return moments, nil
}
