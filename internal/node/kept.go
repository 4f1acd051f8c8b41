package node

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/node/kept"
	"github.com/sandpit/sandpit/internal/state/seal"
)

// keeper is what a node with a [kept.Place] has besides.
type keeper struct {
	journal *kept.Journal

	mu sync.Mutex
	// hasPrograms says that the runtime's programs have been kept. Most runs of `dev` never need that.
	hasPrograms bool
}

// claimPlace comes after the session, whose start clears up after a `dev` that was killed.
func (n *Node) claimPlace(ctx context.Context) (err error) {
	if n.options.Keep == nil || n.options.Runtime == Docker {
		return nil
	}
	if n.Place, err = kept.Claim(ctx, *n.options.Keep, string(n.options.Runtime), n.options.Reporter.Warning); err != nil {
		return fmt.Errorf("opening the project's named MicroVMs and saves: %w", err)
	}
	n.onClose(func() error { return n.Place.Release(context.WithoutCancel(ctx)) })
	if n.TokenKey, err = seal.MakeKey(filepath.Join(n.Place.Dir, "tokens.key")); err != nil {
		n.TokenKey = seal.NewKey()
		n.options.Reporter.Warning("endpoint tokens and preview links will last only until this `sandpit dev` stops: " + err.Error())
	}
	return nil
}

// adoptKept leaves suspended what was running at the last stop, until [engine.Engine.Wake].
func (n *Node) adoptKept(context.Context) error {
	if n.Place == nil {
		return nil
	}
	err := n.keeper.journal.Adopt(n.Engine, n.Catalog)
	if !n.Place.IsEmpty() {
		err = errors.Join(err, n.keepPrograms())
	}
	if err != nil {
		n.options.Reporter.Warning("could not take over all that the last `sandpit dev` kept, and will try again next time: " + err.Error())
	}
	return nil
}

// openEndpoint is the engine's last call before it stores a new MicroVM, so it also keeps what a named one needs.
func (n *Node) openEndpoint(vm *engine.MicroVM) (string, error) {
	if adopted := vm.Endpoint != ""; vm.Name != "" && n.options.Keep != nil && !adopted {
		if err := n.keepMicroVM(vm); err != nil {
			return "", err
		}
	}
	return n.options.OpenEndpoint(vm)
}

func (n *Node) keepMicroVM(vm *engine.MicroVM) error {
	if err := n.options.Keep.CheckName(vm.Name, n.Place); err != nil {
		return err
	}
	if n.Place == nil {
		n.options.Reporter.Warning("the docker runtime has no snapshots, so " + vm.Name + " and its files end when this sandpit stops")
		return nil
	}
	err := n.keepPrograms()
	if err == nil {
		err = n.keeper.journal.Add(vm)
	}
	if err != nil {
		return fmt.Errorf("keeping the image of %s: %w", vm.Name, err)
	}
	return nil
}

func (n *Node) noteSave(name string, exists bool) error {
	if n.Place == nil {
		return nil
	}
	if exists {
		if err := n.keepPrograms(); err != nil {
			return err
		}
	}
	return n.Place.NoteSave(name, exists)
}

// keepPrograms lets a later release restore this one's snapshots.
func (n *Node) keepPrograms() error {
	n.keeper.mu.Lock()
	defer n.keeper.mu.Unlock()
	if n.keeper.hasPrograms || n.backend.keepPrograms == nil {
		return nil
	}
	if err := n.backend.keepPrograms(); err != nil {
		return fmt.Errorf("keeping a copy of sandpit-runsc: %w", err)
	}
	n.keeper.hasPrograms = true
	return nil
}
