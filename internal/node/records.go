package node

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/node/preflight"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/state/store"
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
	switch {
	case n.options.Worker != nil:
		return n.options.Worker.Dir
	case n.options.Hosted:
		return n.Home.Server(string(n.options.Runtime))
	case n.Place != nil:
		return n.Place.Dir
	default:
		return n.Session.Dir
	}
}

// journal implements [engine.Journal]. It reports failures, since no caller waits for many of the writes.
type journal struct {
	store.Table[engine.Record]
	health *health
}

func (n *Node) journal() journal {
	return journal{store.TableOf[engine.Record](n.records, engine.RecordKind), n.health}
}

func (j journal) Put(records ...engine.Record) error {
	err := j.PutAll(records, func(r engine.Record) string { return r.ID })
	if err != nil {
		j.health.storeFailed(err)
	}
	return err
}

// adoptMicroVMs takes over those of the last server, however it stopped.
func (n *Node) adoptMicroVMs(context.Context) error {
	if !n.options.Hosted {
		return nil
	}
	records, err := n.journal().All()
	if err != nil {
		return err
	}
	unopened := n.Catalog.OpenLaunches(records)
	err = n.Engine.Adopt(records, func(record engine.Record) (*engine.Version, error) {
		if err := unopened[record.ID]; err != nil {
			return nil, err
		}
		return n.Catalog.Loaded(record.ImageARN, record.ImageVersion)
	}, n.Catalog.SnapshotDirs())
	if err != nil {
		n.options.Reporter.Warning(errors.Join(errors.New("could not clear up after the last server, and will try again next time"), err).Error())
	}
	return nil
}
