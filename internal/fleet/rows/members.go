package rows

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sandpit/sandpit/internal/fleet/database"
	"github.com/sandpit/sandpit/internal/fleet/kubernetes"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
)

// Members is the tables of workers and gateways. Their times are by the database's clock. It is safe for concurrent use.
type Members struct{ DB *database.DB }

// Worker is a row of that table.
type Worker struct {
	ID string
	// Joins changes with Profile and Pod. Those are zero unless they were asked for.
	Joins   int64
	Profile protocol.Profile
	Pod     kubernetes.Pod
	Load    protocol.Load
	// Silent is the time since its last heartbeat.
	Silent time.Duration
	// Drained is set only if Lost is.
	Lost, Drained bool
}

// Join adds a worker, or gives it a new profile. It reports false for one that was lost, until its MicroVMs have been dealt with.
func (t Members) Join(ctx context.Context, w Worker) (joined bool, err error) {
	found, err := collect(ctx, t.DB, pgx.RowTo[bool], `
		INSERT INTO workers (id, profile, pod, load, joins, heard_at) VALUES ($1, $2, $3, $4, $5, now())
		ON CONFLICT (id) DO UPDATE SET profile = $2, pod = $3, load = $4, joins = $5, heard_at = now() WHERE NOT workers.lost
		RETURNING true`, w.ID, encode(w.Profile), encode(w.Pod), encode(w.Load), rand.Int64())
	return len(found) > 0, err
}

func encode(value any) []byte {
	data, _ := json.Marshal(value) // a plain struct
	return data
}

// Heard notes a heartbeat. It reports false for a worker that must join again.
func (t Members) Heard(ctx context.Context, id string, load protocol.Load) (known bool, err error) {
	// A heartbeat need not survive a crash of the database, so it does not wait for the disk.
	found, err := collect(ctx, t.DB, pgx.RowTo[string], `
		UPDATE workers SET load = $2, heard_at = now() WHERE id = $1 AND NOT lost
		RETURNING set_config('synchronous_commit', 'off', true)`, id, encode(load))
	return len(found) > 0, err
}

// Workers returns them all. Those whose Joins is among known come without their profile.
func (t Members) Workers(ctx context.Context, known []int64) ([]Worker, error) {
	return collect(ctx, t.DB, func(row pgx.CollectableRow) (w Worker, _ error) {
		var load, profile, pod []byte
		if err := row.Scan(&w.ID, &w.Joins, &w.Silent, &w.Lost, &w.Drained, &load, &profile, &pod); err != nil || profile == nil {
			return w, cmp.Or(err, json.Unmarshal(load, &w.Load))
		}
		return w, errors.Join(json.Unmarshal(load, &w.Load), json.Unmarshal(profile, &w.Profile), json.Unmarshal(pod, &w.Pod))
	}, `
		SELECT id, joins, now() - heard_at, lost, drained, load, CASE WHEN known IS NULL THEN profile END, CASE WHEN known IS NULL THEN pod END
		FROM workers LEFT JOIN (SELECT DISTINCT unnest($1::bigint[]) AS known) k ON known = joins`, known)
}

// MarkLost gives a worker up, unless it has been heard within that time.
func (t Members) MarkLost(ctx context.Context, id string, silent time.Duration) (marked bool, err error) {
	found, err := collect(ctx, t.DB, pgx.RowTo[bool], "UPDATE workers SET lost = true WHERE id = $1 AND NOT lost AND heard_at <= now() - $2::interval RETURNING true", id, silent)
	return len(found) > 0, err
}

// MarkDrained gives a worker up at its own word, unless it has joined again since it was read.
func (t Members) MarkDrained(ctx context.Context, w Worker) error {
	return exec(ctx, t.DB, "UPDATE workers SET lost = true, drained = true WHERE id = $1 AND joins = $2", w.ID, w.Joins)
}

// Remove deletes a lost worker, unless a MicroVM still names it.
func (t Members) Remove(ctx context.Context, id string) error {
	if err := exec(ctx, t.DB, "DELETE FROM workers WHERE id = $1 AND lost", id); !database.Violates(err, "microvms_worker") {
		return err
	}
	return nil
}

// Gateway is a row of that table.
type Gateway struct {
	ID, Address string
	Silent      time.Duration
}

// Gateways notes that this one is alive, and returns those heard in the last hour.
func (t Members) Gateways(ctx context.Context, id, address string) ([]Gateway, error) {
	return collect(ctx, t.DB, pgx.RowToStructByPos[Gateway], `
		WITH own AS (
			INSERT INTO gateways VALUES ($1, $2, now()) ON CONFLICT (id) DO UPDATE SET heard_at = now() RETURNING *
		), old AS (
			DELETE FROM gateways WHERE id = ANY (ARRAY(SELECT id FROM gateways WHERE id <> $1 AND heard_at < now() - interval '1 hour' FOR UPDATE SKIP LOCKED))
		)
		SELECT id, address, now() - heard_at FROM (SELECT * FROM own UNION ALL SELECT * FROM gateways WHERE id <> $1) g`, id, address)
}

// RemoveGateway is called by one that stops.
func (t Members) RemoveGateway(ctx context.Context, id string) error {
	return exec(ctx, t.DB, "DELETE FROM gateways WHERE id = $1", id)
}
