package lines

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/semaphore"

	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	pollInterval = 100 * time.Millisecond
	// settleTime is how long alarms wait after an outage, for the lines that workers have held back.
	settleTime = 5 * time.Second
	// maxReads bounds the pooled connections that counting takes.
	maxReads = 2
)

// head is the state of the store at one time.
type head struct {
	newest int64
	// now is by the database's clock, which every gateway's alarms go by.
	now time.Time
	// grown are the sources that have had lines since the last head.
	grown [][]byte
}

// follower feeds one monitor.
type follower struct {
	store   *Store
	monitor *monitor.Monitor
	reads   *semaphore.Weighted
	work    sync.WaitGroup

	// first is the newest id when it began. Only what came after that is counted for /metrics.
	first int64
	last  head
	// eventsAfter is the id up to which the monitor has the events.
	eventsAfter int64
	// settled is when alarms may be evaluated again. It is zero after a failure.
	settled  time.Time
	counters map[string]*counter // by image
}

// Follow gives a monitor the whole fleet's events, counts the lines of its filters and evaluates its alarms, until ctx ends. The
// monitor's Options.Timelines must be set. Follow begins with the last hour's activity, the recent refusals, and the counts and
// states of the alarms.
func (s *Store) Follow(ctx context.Context, m *monitor.Monitor) { s.newFollower(m).run(ctx) }

func (f *follower) run(ctx context.Context) {
	defer f.work.Wait()
	for {
		if err := f.poll(ctx); err != nil {
			f.store.warn(fmt.Errorf("following the fleet's logs and events: %w", err))
		}
		if !bounded.Sleep(ctx, pollInterval) {
			return
		}
	}
}

func (s *Store) newFollower(m *monitor.Monitor) *follower {
	return &follower{store: s, monitor: m, reads: semaphore.NewWeighted(maxReads), counters: map[string]*counter{}}
}

func (f *follower) poll(ctx context.Context) error {
	h, err := f.readHead(ctx)
	if err != nil {
		f.settled = time.Time{}
		return err
	}
	return f.advance(ctx, h)
}

func (f *follower) readHead(ctx context.Context) (h head, _ error) {
	var now int64
	err := f.store.row(ctx, `
		SELECT newest, log_now(), CASE WHEN newest > $1 THEN ARRAY(SELECT name FROM log_sources WHERE newest > $1) END FROM log_head`,
		[]any{f.last.newest}, &h.newest, &now, &h.grown)
	h.now = time.UnixMicro(now)
	return h, err
}

// advance brings the monitor up to a head. Its counters go on in the background.
func (f *follower) advance(ctx context.Context, h head) error {
	away := h.now.Sub(f.last.now)
	if away > keepEvents-time.Minute { // it is new, or what it has missed may have been swept
		if err := f.replay(ctx); err != nil {
			return err
		}
	}
	if f.settled.IsZero() || away > settleTime {
		f.settled = h.now.Add(settleTime)
	}
	if err := f.readEvents(ctx, h.newest); err != nil {
		return err
	}
	if h.newest != f.last.newest {
		f.monitor.Notify()
	}
	f.last = h
	f.startCounters(ctx, h)
	return nil
}

func (f *follower) readEvents(ctx context.Context, newest int64) error {
	const pageRows, pageBytes = 500, 4 << 20
	type row struct {
		ID   int64
		Body []byte
		// Through counts the bytes of the page up to the end of this row.
		Through int
	}
	for f.eventsAfter < newest {
		rows, err := query(ctx, f.store, pgx.RowToStructByPos[row], `
			SELECT * FROM (
				SELECT id, body, sum(octet_length(body)) OVER (ORDER BY id) AS through
				FROM (SELECT id, body FROM log_events WHERE id > $1 AND id <= $2 ORDER BY id LIMIT $3) page
			) sized WHERE through - octet_length(body) < $4 ORDER BY id`, f.eventsAfter, newest, pageRows, pageBytes)
		if err != nil {
			return err
		}
		for _, row := range rows {
			f.apply(f.decode(row.Body))
			f.eventsAfter = row.ID
		}
		if len(rows) == 0 || len(rows) < pageRows && rows[len(rows)-1].Through < pageBytes {
			f.eventsAfter = newest
		}
	}
	return nil
}

// decode skips what it cannot read, so that one bad row does not stop all that follow.
func (f *follower) decode(body []byte) (e events) {
	if err := json.Unmarshal(body, &e); err != nil {
		f.store.warn(fmt.Errorf("some of the fleet's events cannot be read, so metrics lack them: %w", err))
		return events{}
	}
	return e
}

func (f *follower) apply(e events) {
	for _, m := range e.Moments {
		f.monitor.Record(m.Image, m.Owner, m.MicroVM, m.Moment)
	}
	for _, r := range e.Refusals {
		f.monitor.Refused(r.Time, r.Image, r.MicroVM, r.Refused())
	}
	for _, c := range e.Answers {
		f.monitor.Answered(c.Image, c.Status, c.Count)
	}
	for _, c := range e.Dropped {
		f.monitor.Dropped(c.Image, c.Count)
	}
}
