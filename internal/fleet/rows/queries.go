package rows

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/database"
)

func (t MicroVMs) query(ctx context.Context, query string, args ...any) ([]Row, error) {
	return collect(ctx, t.DB, func(found pgx.CollectableRow) (row Row, _ error) {
		var document []byte
		if err := found.Scan(&row.Revision, &document); err != nil {
			return row, err
		}
		return row, json.Unmarshal(document, &row)
	}, query, args...)
}

func (t MicroVMs) one(ctx context.Context, condition string, args ...any) (Row, error) {
	found, err := t.query(ctx, selectRows+condition, args...)
	if len(found) == 0 {
		return Row{}, cmp.Or(err, ErrNoRow)
	}
	return found[0], err
}

// Get fails with [ErrNoRow] for an unknown id, as Named and WithPreview do.
func (t MicroVMs) Get(ctx context.Context, id string) (Row, error) {
	return t.one(ctx, "WHERE id = $1", database.Text(id))
}

// Named returns the MicroVM that has a name or, failing that, the last that had it.
func (t MicroVMs) Named(ctx context.Context, ownerID, name string) (Row, error) {
	return t.one(ctx, "WHERE owner = $1 AND name = $2 ORDER BY live DESC, position DESC LIMIT 1", ownerID, database.Text(name))
}

func (t MicroVMs) WithPreview(ctx context.Context, linkID string) (Row, error) {
	return t.one(ctx, "WHERE previews IS NOT NULL AND previews @> $1", []string{database.Text(linkID)})
}

// GetAll leaves out the ids that are unknown.
func (t MicroVMs) GetAll(ctx context.Context, ids []string) ([]Row, error) {
	if len(ids) == 1 { // the usual case, and PostgreSQL plans the other afresh each time
		return t.query(ctx, selectRows+"WHERE id = $1", database.Text(ids[0]))
	}
	texts := make([]string, len(ids))
	for i, id := range ids {
		texts[i] = database.Text(id)
	}
	return t.query(ctx, selectRows+"WHERE id = ANY ($1)", texts)
}

func (t MicroVMs) MadeBy(ctx context.Context, clientToken string, since time.Time) ([]Row, error) {
	return t.query(ctx, selectRows+"WHERE client_token = $1 AND started_at >= $2", hashToken(clientToken), since)
}

// OnLost returns some of a lost worker's, and none if it has joined again since it was read.
func (t MicroVMs) OnLost(ctx context.Context, w Worker) ([]Row, error) {
	return t.query(ctx, selectRows+"WHERE worker = $1 AND EXISTS (SELECT FROM workers w WHERE w.id = $1 AND joins = $2 AND lost) LIMIT 1000", w.ID, w.Joins)
}

// Select returns the selection's page, as far as the database can tell. It does not call Keep.
func (t MicroVMs) Select(ctx context.Context, s control.Selection) ([]Row, error) {
	condition, args := conditionOf(s)
	return t.query(ctx, selectRows+condition, args...)
}

// Stamp stands for a row as it was at one revision.
type Stamp struct {
	ID, Position string
	Revision     int64
}

// SelectStamps is Select for a caller that has most of the rows already.
func (t MicroVMs) SelectStamps(ctx context.Context, s control.Selection) ([]Stamp, error) {
	condition, args := conditionOf(s)
	return collect(ctx, t.DB, func(found pgx.CollectableRow) (stamp Stamp, _ error) {
		err := found.Scan(&stamp.ID, &stamp.Position, &stamp.Revision)
		return stamp, err
	}, "SELECT id, position, revision FROM microvms "+condition, args...)
}

func conditionOf(s control.Selection) (string, []any) {
	// Planned for each call, since the best index depends on the values.
	conditions, args := []string{"true"}, []any{pgx.QueryExecModeCacheDescribe}
	where := func(condition string, arg any) {
		conditions, args = append(conditions, fmt.Sprintf(condition, len(args))), append(args, arg)
	}
	if s.OwnerID != "" {
		where("owner = $%d", s.OwnerID)
	}
	if s.ImageARN != "" {
		where("image = $%d", database.Text(s.ImageARN))
	}
	if len(s.Labels) > 0 {
		where("labels IS NOT NULL AND labels @> $%d", labelsOf(s.Labels))
	}
	if s.Live {
		conditions = append(conditions, "ended_at IS NULL")
	}
	order, after := "DESC", "position < $%d"
	if s.Page.OldestFirst {
		order, after = "ASC", "position > $%d"
	}
	if s.Page.After != nil {
		where(after, database.Text(*s.Page.After))
	}
	return fmt.Sprintf("WHERE %s ORDER BY position %s LIMIT %d", strings.Join(conditions, " AND "), order, s.Page.Size), args
}

// Usage is [control.Backend.Usage] without the disk.
func (t MicroVMs) Usage(ctx context.Context, ownerID string) (usage control.Usage, err error) {
	err = t.DB.Do(ctx, func(ctx context.Context, pool *pgxpool.Pool) error {
		return pool.QueryRow(ctx, "SELECT count(*), coalesce(sum(memory_mib) FILTER (WHERE state <> 'SUSPENDED'), 0) FROM microvms WHERE owner = $1 AND live", ownerID).
			Scan(&usage.MicroVMs, &usage.MemoryMiB)
	})
	return usage, err
}

// Place is where a MicroVM's memory and files are. Worker or Snapshot may be empty.
type Place struct{ ID, Worker, Snapshot string }

// Places returns those of an owner's live MicroVMs.
func (t MicroVMs) Places(ctx context.Context, ownerID string) ([]Place, error) {
	return collect(ctx, t.DB, pgx.RowToStructByPos[Place], "SELECT id, coalesce(worker, ''), coalesce(snapshot, '') FROM microvms WHERE owner = $1 AND live", ownerID)
}

// Count is how many of an image's MicroVMs are in one state.
type Count struct {
	ImageARN string
	State    engine.State
	MicroVMs int64
}

// Census counts those that have not terminated.
func (t MicroVMs) Census(ctx context.Context) ([]Count, error) {
	return collect(ctx, t.DB, pgx.RowToStructByPos[Count], `
		SELECT image, state, sum(count)::bigint
		FROM (SELECT version, state, count(*) FROM microvms WHERE version IS NOT NULL GROUP BY 1, 2) counted JOIN versions ON bundle = version
		GROUP BY 1, 2`)
}

// EndedWithin returns the ids of those that have terminated that recently.
func (t MicroVMs) EndedWithin(ctx context.Context, age time.Duration) ([]string, error) {
	return collect(ctx, t.DB, pgx.RowTo[string], "SELECT id FROM microvms WHERE ended_at > now() - $1::interval", age)
}
