package records

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/fleet/database"
)

const (
	keyKind = "key"
	// keyGrace is how long keys are honoured without word from the database, in which they may have been revoked.
	keyGrace = 15 * time.Minute
	// keysTurn is the key of the turn that changes them.
	keysTurn = "keys"
)

var errKeysChanged = errors.New("another command changed the keys meanwhile, so this one changed nothing\nRun it again")

// Keys returns the fleet's keys. Reads are answered from the mirror, so they are as recent as its last refresh.
func (m *Mirror) Keys() auth.Storage { return m.keys }

type keyStorage struct {
	mirror *Mirror
	turns  *Turns
	// lockedAt is the revision that the holder of the lock has seen. It is nil if this process does not hold it.
	lockedAt atomic.Pointer[int64]

	mu   sync.Mutex
	byID map[string][]byte
	// confirmedAt is when byID was last known to be right. It is zero before the first refresh.
	confirmedAt time.Time
}

func newKeyStorage(m *Mirror) *keyStorage {
	return &keyStorage{mirror: m, turns: NewTurns(m.db), byID: map[string][]byte{}}
}

func (k *keyStorage) show(id string, key []byte) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if key == nil {
		delete(k.byID, id)
	} else {
		k.byID[id] = key
	}
}

func (k *keyStorage) confirm(at time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.confirmedAt = at
}

func (k *keyStorage) isRecent() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return time.Since(k.confirmedAt) < keyGrace
}

func (k *keyStorage) refreshIfOld() (err error) {
	if !k.isRecent() {
		_, err = k.mirror.Refresh(context.Background())
	}
	return err
}

func (k *keyStorage) find(id string) []byte {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.byID[id]
}

func (k *keyStorage) Read(id string) ([]byte, error) {
	if err := k.refreshIfOld(); err != nil {
		return nil, err
	}
	if key := k.find(id); key != nil {
		return slices.Clone(key), nil
	}
	return nil, fs.ErrNotExist
}

func (k *keyStorage) IDs() ([]string, error) {
	if err := k.refreshIfOld(); err != nil {
		return nil, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Sorted(maps.Keys(k.byID)), nil
}

func (k *keyStorage) IsGone(id string) bool { return k.isRecent() && k.find(id) == nil }

func (k *keyStorage) Where(string) string { return "the fleet's database" }

func (k *keyStorage) Lock() (unlock func(), err error) {
	held, err := k.turns.take(keysTurn)
	if err != nil {
		return nil, err
	}
	unlock = func() {
		k.lockedAt.Store(nil)
		held.end()
		<-held.released // `sandpit keys` is about to exit, and the next must not have to wait for the lease to expire
	}
	revision, err := k.mirror.Refresh(context.Background())
	if err != nil {
		unlock()
		return nil, err
	}
	k.lockedAt.Store(&revision)
	return unlock, nil
}

// Write checks that the lock has excluded the others. A process that stalls can lose it, and must not bring back a revoked key.
func (k *keyStorage) Write(id string, key []byte) error {
	lockedAt := k.lockedAt.Load()
	revision, err := k.commit(id, append([]byte{}, key...), func(ctx context.Context, tx pgx.Tx) error {
		if lockedAt == nil {
			return nil
		}
		var changed bool
		err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM records WHERE kind = $1 AND revision > $2)`, keyKind, *lockedAt).Scan(&changed)
		if err == nil && changed {
			return errKeysChanged
		}
		return err
	})
	if err == nil && lockedAt != nil {
		k.lockedAt.CompareAndSwap(lockedAt, &revision)
	}
	return err
}

func (k *keyStorage) Remove(id string) error {
	_, err := k.commit(id, nil, func(ctx context.Context, tx pgx.Tx) error {
		var exists bool
		err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM records WHERE kind = $1 AND key = $2 AND record IS NOT NULL)`, keyKind, []byte(id)).Scan(&exists)
		if err == nil && !exists {
			return fs.ErrNotExist
		}
		return err
	})
	return err
}

// commit stores a key and shows it, unless check fails. No other change can come between the two.
func (k *keyStorage) commit(id string, key []byte, check func(context.Context, pgx.Tx) error) (revision int64, err error) {
	err = k.mirror.db.InTransaction(context.Background(), func(ctx context.Context, tx pgx.Tx) error {
		if err := tx.QueryRow(ctx, `UPDATE revision SET latest = latest + 1 RETURNING latest`).Scan(&revision); err != nil {
			return err
		}
		if err := check(ctx, tx); err != nil {
			return err
		}
		return put(ctx, tx, recordID{keyKind, id}, revision, key)
	})
	if err != nil {
		return 0, err
	}
	if _, err := k.mirror.Refresh(context.Background()); err != nil {
		return 0, fmt.Errorf("the change to the key %s was stored, but could not be read back: %w", id, err)
	}
	return revision, nil
}

func (k *keyStorage) AddChange(name string, change []byte) error {
	return exec(context.Background(), k.mirror.db, `INSERT INTO key_changes (name, change) VALUES ($1, $2) ON CONFLICT DO NOTHING`, database.Text(name), change)
}

func (k *keyStorage) TakeChanges(take func([]byte) error) error {
	var taken [][]byte
	err := k.mirror.db.Do(context.Background(), func(ctx context.Context, pool *pgxpool.Pool) (err error) {
		rows, _ := pool.Query(ctx, `
			WITH taken AS (
				DELETE FROM key_changes WHERE name IN (SELECT name FROM key_changes FOR UPDATE SKIP LOCKED) RETURNING name, change
			) SELECT change FROM taken ORDER BY name`)
		taken, err = pgx.CollectRows(rows, pgx.RowTo[[]byte])
		return err
	})
	for _, change := range taken {
		err = errors.Join(err, take(change))
	}
	return err
}
