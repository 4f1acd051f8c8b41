package node

import (
	"context"

	"github.com/sandpit/sandpit/internal/node/kept"
	"github.com/sandpit/sandpit/internal/state"
)

// ClearKilled ends the guests that killed processes have left, as [Open] does first.
func ClearKilled(ctx context.Context) error {
	home, err := state.Open()
	if err != nil {
		return err
	}
	session := home.NewSession()
	err = session.Open(ctx, func(dir string) bool {
		_, _ = kept.ClearAbandoned(ctx, home) // or that project's next dev does
		_, err := clearSession(ctx, dir)      // the next start tries again, and reports it
		return err == nil
	})
	if err != nil {
		return err
	}
	return session.Close()
}
