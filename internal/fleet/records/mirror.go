// Package records keeps what a fleet's gateways share in PostgreSQL, other than MicroVMs and logs: the catalog, keys,
// secrets, turns and memos.
package records

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/fleet/database"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const refreshInterval = time.Second

// Mirror keeps this process's copy of the records up to date. It is safe for concurrent use.
type Mirror struct {
	db   *database.DB
	keys *keyStorage

	// revision is the latest that has been shown. It changes only under showing.
	revision atomic.Int64
	// showing is held while changes are passed on, so that they are shown once and in order.
	showing sync.Mutex
	apply   func(kind, key string, record []byte) error
	shown   map[recordID]bool

	mu         sync.Mutex
	refreshing bool
	// next is the refresh that has callers, and has not begun.
	next *refresh
}

var _ catalog.Shared = (*Mirror)(nil)

type recordID struct{ kind, key string }

type refresh struct {
	done chan struct{}
	err  error
}

// NewMirror returns a mirror that is empty until it is refreshed.
func NewMirror(db *database.DB) *Mirror {
	m := &Mirror{db: db, shown: map[recordID]bool{}, apply: func(string, string, []byte) error { return nil }}
	m.keys = newKeyStorage(m)
	return m
}

// Follow names who is given the changes, which is [catalog.Catalog.Apply]. It must come before any other use of the
// mirror or its keys. Apply must not call the mirror.
func (m *Mirror) Follow(apply func(kind, key string, record []byte) error) {
	m.showing.Lock()
	defer m.showing.Unlock()
	m.apply = apply
}

// Run refreshes every second, until ctx ends.
func (m *Mirror) Run(ctx context.Context) {
	for bounded.Sleep(ctx, refreshInterval) {
		_, _ = m.Refresh(ctx) // the next request reports it
	}
}

// Refresh shows every change that was committed before the call. Concurrent callers share one query.
func (m *Mirror) Refresh(ctx context.Context) (revision int64, err error) {
	m.mu.Lock()
	// A query that is under way may have begun before a commit that this caller knows of.
	if m.next == nil {
		m.next = &refresh{done: make(chan struct{})}
	}
	r := m.next
	if !m.refreshing {
		m.refreshing = true
		go m.refreshWhileWanted()
	}
	m.mu.Unlock()

	select {
	case <-r.done:
		return m.revision.Load(), r.err
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
}

func (m *Mirror) refreshWhileWanted() {
	for {
		m.mu.Lock()
		r := m.next
		m.next, m.refreshing = nil, r != nil
		m.mu.Unlock()
		if r == nil {
			return
		}
		r.err = m.catchUp()
		close(r.done)
	}
}

// changes are the records that have changed since a revision, as they were at a later one.
type changes struct {
	since, latest int64
	// whole says that these are all the records, and that any other has been deleted.
	whole   bool
	records []change
}

type change struct {
	recordID
	revision int64
	record   []byte
}

// selectChanges reads everything for a mirror that has missed a tombstone, or is ahead of a database restored from a backup.
// OFFSET keeps the subquery apart, so that it touches no record when nothing has changed.
const selectChanges = `
	SELECT latest, whole, coalesce(kind, ''), key, coalesce(changed.revision, 0), record
	FROM (SELECT latest, $1 NOT BETWEEN swept AND latest AS whole FROM revision) AS head
	LEFT JOIN LATERAL (
		SELECT * FROM records WHERE latest <> $1 AND revision > CASE WHEN whole THEN 0 ELSE $1 END OFFSET 0
	) AS changed ON true
	ORDER BY changed.revision`

func (m *Mirror) catchUp() error {
	found, began := changes{since: m.revision.Load()}, time.Now()
	err := m.db.Do(context.Background(), func(ctx context.Context, pool *pgxpool.Pool) error {
		var row change
		var key []byte
		rows, _ := pool.Query(ctx, selectChanges, found.since)
		_, err := pgx.ForEachRow(rows, []any{&found.latest, &found.whole, &row.kind, &key, &row.revision, &row.record}, func() error {
			if row.revision != 0 {
				row.key = string(key)
				found.records = append(found.records, row)
			}
			return nil
		})
		return err
	})
	if err != nil {
		return err
	}
	if found.latest != found.since {
		err = m.show(found)
	}
	m.keys.confirm(began)
	return err
}

// show does not advance past a record that is refused, since the catalog would then write over it.
// It still shows the others, so that a revocation takes effect.
func (m *Mirror) show(found changes) (err error) {
	m.showing.Lock()
	defer m.showing.Unlock()
	reached := m.revision.Load() // this process may have written since the query
	if found.whole {
		reached = 0
		listed := map[recordID]bool{}
		for _, c := range found.records {
			listed[c.recordID] = true
		}
		for id := range m.shown {
			if !listed[id] {
				err = errors.Join(err, m.showLocked(id, nil))
			}
		}
	}
	for _, c := range found.records {
		if c.revision > reached {
			err = errors.Join(err, m.showLocked(c.recordID, c.record))
		}
	}
	if err == nil {
		m.revision.Store(max(reached, found.latest))
	}
	return err
}

func (m *Mirror) showLocked(id recordID, record []byte) error {
	if record == nil && !m.shown[id] {
		return nil
	}
	if id.kind == keyKind {
		m.keys.show(id.key, record)
	} else if err := m.apply(id.kind, id.key, record); err != nil {
		return err
	}
	m.noteLocked(id, record)
	return nil
}

func (m *Mirror) noteLocked(id recordID, record []byte) {
	if record == nil {
		delete(m.shown, id)
	} else {
		m.shown[id] = true
	}
}
