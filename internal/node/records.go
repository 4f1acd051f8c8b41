package node

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/sandpit/sandpit/internal/node/preflight"
	"github.com/sandpit/sandpit/internal/state"
)

// claimServerDir takes a server's directory, and refuses it if a file that its state needs is out of place.
// It comes before all else, so that a start which is refused has touched nothing.
func (p *Node) claimServerDir(ctx context.Context) error {
	p.authorityKey = preflight.NewAuthorityKey(p.Home)
	if !p.options.Hosted {
		return nil
	}
	dir := p.recordsDir()
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	unlock, err := state.LockServer(dir)
	if errors.Is(err, state.ErrLocked) {
		return fmt.Errorf("another `sandpit serve` is using %s\nStop it, or give this one its own SANDPIT_HOME", p.Home)
	}
	if err != nil {
		return err
	}
	p.onClose(unlock)
	p.TokenKey, err = preflight.Run(ctx, preflight.Options{
		Home: p.Home, Dir: dir, Authority: p.authorityKey, AcceptLoss: p.options.AcceptLoss, Warn: p.options.Reporter.Warning,
	})
	return err
}

// recordsDir returns a directory that is this process's alone.
func (p *Node) recordsDir() string {
	if !p.options.Hosted {
		return p.Session.Dir
	}
	return p.Home.Server(string(p.options.Runtime))
}
