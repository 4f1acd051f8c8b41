package records

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/fleet/database"
	"github.com/sandpit/sandpit/internal/state/seal"
)

// Secrets are those that `serve` keeps in files. Whoever can read the database can read them.
type Secrets struct {
	Seal, Tokens, Endpoints seal.Key
	// EgressCA is from [egress.NewAuthorityKeyFile].
	EgressCA []byte
}

// LoadSecrets returns the fleet's secrets, which the first caller makes.
func LoadSecrets(ctx context.Context, db *database.DB) (secrets Secrets, _ error) {
	authority, err := egress.NewAuthorityKeyFile()
	if err != nil {
		return secrets, err
	}
	err = db.InTransaction(ctx, func(ctx context.Context, tx pgx.Tx) (err error) {
		if secrets.EgressCA, err = keepFirst(ctx, tx, "egress CA", authority); err != nil {
			return err
		}
		if secrets.Seal, err = loadKey(ctx, tx, "seal"); err != nil {
			return err
		}
		if secrets.Tokens, err = loadKey(ctx, tx, "tokens"); err != nil {
			return err
		}
		secrets.Endpoints, err = loadKey(ctx, tx, "endpoints")
		return err
	})
	if err != nil {
		return Secrets{}, fmt.Errorf("loading the fleet's secrets: %w", err)
	}
	return secrets, nil
}

func loadKey(ctx context.Context, tx pgx.Tx, name string) (seal.Key, error) {
	fresh := seal.NewKey()
	stored, err := keepFirst(ctx, tx, name, fresh[:])
	if err != nil {
		return seal.Key{}, err
	}
	if len(stored) != len(fresh) {
		return seal.Key{}, fmt.Errorf("the row %q of the table secrets has %d bytes, and a key has %d: restore it from a backup", name, len(stored), len(fresh))
	}
	return seal.Key(stored), nil
}

// keepFirst stores a secret unless there is one of that name, and returns whichever is stored.
func keepFirst(ctx context.Context, tx pgx.Tx, name string, fresh []byte) (stored []byte, _ error) {
	if _, err := tx.Exec(ctx, `INSERT INTO secrets (name, secret) VALUES ($1, $2) ON CONFLICT DO NOTHING`, name, fresh); err != nil {
		return nil, err
	}
	err := tx.QueryRow(ctx, `SELECT secret FROM secrets WHERE name = $1`, name).Scan(&stored)
	return stored, err
}
