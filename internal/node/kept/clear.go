package kept

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/state"
)

// ClearAbandoned ends the guests that killed processes have left in any place, and says how many
// ran. Those of named MicroVMs run on, since they have the only copy of their memory and files.
func ClearAbandoned(ctx context.Context, home state.Home) (ended int, failure error) {
	for _, place := range All(home) {
		err := place.whileFree(ctx, home, func() error {
			count, err := place.tidy(ctx)
			ended += count
			return err
		})
		if !errors.Is(err, errInUse) {
			failure = errors.Join(failure, err)
		}
	}
	return ended, failure
}

var errInUse = errors.New("a running sandpit is using them")

// Remove ends the place's MicroVMs, and deletes them and its saves. It refuses a place that is in use.
func (p *Place) Remove(ctx context.Context, home state.Home) error {
	err := p.whileFree(ctx, home, func() error {
		if _, err := clearGuests(p.Dir, nil); err != nil {
			return err
		}
		return p.remove()
	})
	if errors.Is(err, errInUse) {
		return fmt.Errorf("%w\nStop it first", err)
	}
	return err
}

func (p *Place) whileFree(ctx context.Context, home state.Home, do func() error) error {
	unlockAll, err := lockAll(ctx, home)
	if err != nil {
		return err
	}
	defer unlockAll()
	unlock, err := state.LockServer(p.Dir)
	switch {
	case errors.Is(err, state.ErrLocked):
		return errInUse
	case errors.Is(err, os.ErrNotExist): // another process was first
		return nil
	case err != nil:
		return err
	}
	return errors.Join(do(), unlock())
}

// tidy ends the guests that no record names, and removes a place that holds nothing. It needs both locks.
func (p *Place) tidy(ctx context.Context) (ended int, err error) {
	microVMs, hasSaves, damage := p.inspect(ctx)
	if damage != nil { // any guest may be needed, and Claim reports it
		return 0, ctx.Err()
	}
	var guests []string
	for _, record := range microVMs {
		guests = append(guests, record.Progress.Guest)
	}
	if ended, err = clearGuests(p.Dir, guests); err != nil || len(microVMs) > 0 || hasSaves {
		return ended, err
	}
	return ended, p.remove()
}

func (p *Place) remove() error {
	// These go first, so that what an interruption leaves is not taken for a loss.
	if err := errors.Join(os.RemoveAll(string(p.named())), os.RemoveAll(string(p.saved())), os.RemoveAll(p.Dir)); err != nil {
		return err
	}
	_ = os.Remove(filepath.Dir(p.Dir)) // only if it is empty
	return nil
}
