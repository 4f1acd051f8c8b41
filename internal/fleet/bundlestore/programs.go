package bundlestore

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sandpit/sandpit/internal/fleet/bundle"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// TrustPrograms lets bundles bring these files for workers to run, from now on and through any gateway.
// A gateway passes its own release's sandpit-runsc.
func (s *Store) TrustPrograms(ctx context.Context, paths ...string) error {
	var digests []string
	for _, path := range paths {
		file, err := bundle.Describe(ctx, path)
		if err != nil {
			return fmt.Errorf("reading a program that workers will run: %w", err)
		}
		digests = append(digests, file.Digest())
	}
	return s.db.Do(ctx, func(ctx context.Context, pool *pgxpool.Pool) error {
		_, err := pool.Exec(ctx, `INSERT INTO trusted_programs (digest) SELECT unnest($1::text[]) ORDER BY 1 ON CONFLICT DO NOTHING`, digests)
		return err
	})
}

// checkPrograms keeps a worker that has been taken over from making others run its code.
func checkPrograms(ctx context.Context, tx pgx.Tx, manifest bundle.Manifest) error {
	for _, file := range manifest.Files {
		if !file.IsExecutable() {
			continue
		}
		var isTrusted bool
		if err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM trusted_programs WHERE digest = $1)`, file.Digest()).Scan(&isTrusted); err != nil {
			return err
		}
		if !isTrusted {
			return fault.Denied.Errorf("The worker's %s is not that of any release that has run as a gateway. "+
				"Upgrade the gateways before the workers, from the same build.", file.Name)
		}
	}
	return nil
}
