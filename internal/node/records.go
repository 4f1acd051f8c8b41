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
func (n *Node) claimServerDir(ctx context.Context) error {
	if !n.options.Hosted {
		return nil
	}
	dir := n.recordsDir()
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	unlock, err := state.LockServer(dir)
	if errors.Is(err, state.ErrLocked) {
		return fmt.Errorf("another `sandpit serve` is using %s\nStop it, or give this one its own SANDPIT_HOME", n.Home)
	}
	if err != nil {
		return err
	}
	n.onClose(unlock)
	n.TokenKey, err = preflight.Run(ctx, preflight.Options{
		Home: n.Home, Dir: dir, Authority: n.Network.AuthorityKey, AcceptLoss: n.options.AcceptLoss, Warn: n.options.Reporter.Warning,
	})
	return err
}

// recordsDir returns a directory that is this process's alone.
func (n *Node) recordsDir() string {
	if !n.options.Hosted {
		return n.Session.Dir
	}
	return n.Home.Server(string(n.options.Runtime))
}
