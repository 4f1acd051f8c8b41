package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/node/observer"
	"github.com/sandpit/sandpit/internal/node/preflight"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/state/store"
)

// Worker is what a fleet's worker gives its node, which then has no catalog, logs or monitor of its own.
// The worker adopts the MicroVMs of its last process itself.
type Worker struct {
	// Dir is where [LockWorker] said.
	Dir     string
	Lines   *logs.Writer
	Counter observer.Counter
	// Journal is called once, before Open returns.
	Journal func(*store.Store) engine.Journal
	Changed func(*engine.MicroVM)
	// IsCutOff reports whether the fleet may have given the worker up. Its guests can then reach nothing.
	IsCutOff func() bool
	// CPUFeatures, unless it is empty, has the only features that new images are built with.
	CPUFeatures []string
}

// LockWorker takes the directory of a worker's records and files.
func LockWorker(home state.Home) (dir string, unlock func() error, err error) {
	dir = filepath.Join(string(home), "worker")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", nil, err
	}
	unlock, err = state.LockServer(dir)
	if errors.Is(err, state.ErrLocked) {
		err = fmt.Errorf("another `sandpit worker` is using %s\nStop it, or give this one its own SANDPIT_HOME", home)
	}
	return dir, unlock, err
}

// Portable is a runtime whose snapshots can be restored on another machine.
type Portable interface {
	// CPUFeatures are those that its new guests have, and that it can restore, in order.
	CPUFeatures() []string
	// ProgramsDir has a directory of programs for each release. ProgramsOf names the one that a snapshot needs.
	ProgramsDir() string
	ProgramsOf(snapshotDir string) (string, error)
}

// Portable is for a worker's node.
func (n *Node) Portable() Portable { return n.backend.runtime.(Portable) }

// FreeMemory is how many bytes new guests may take. It is for a worker's node.
func (n *Node) FreeMemory() int64 { return n.backend.freeMemory() }

func (n *Node) openWorker(ctx context.Context) error {
	n.Network.AuthorityKey = preflight.NewAuthorityKey(state.Home(n.options.Worker.Dir)) // the fleet's, apart from that of `dev` and `serve`
	n.observer = observer.Forwarding(n.options.Reporter, n.options.Worker.Lines, n.options.Worker.Counter)
	for _, step := range []func(context.Context) error{n.openSession, n.openStorage, n.openEngine} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// grant is [engine.Options.Egress].
func (n *Node) grant(image engine.Image, vm *engine.MicroVM) rules.Grant {
	grant := n.Network.Grant(image, vm)
	if worker := n.options.Worker; worker != nil && vm != nil && worker.IsCutOff() {
		return rules.Grant{Rules: rules.Rules{Restricted: true}, Authority: grant.Authority}
	}
	return grant
}
