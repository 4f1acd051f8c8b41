// Package node opens the parts that stand in for AWS on one machine, joins them, and closes
// them in order: a runtime, the snapshot store, the engine, the builder, the catalog and the observer.
// `dev` and `serve` each put an API in front of one.
package node

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/aws/imds"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/node/builder"
	"github.com/sandpit/sandpit/internal/node/kept"
	"github.com/sandpit/sandpit/internal/node/network"
	"github.com/sandpit/sandpit/internal/node/observer"
	"github.com/sandpit/sandpit/internal/node/preflight"
	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/state/seal"
	"github.com/sandpit/sandpit/internal/state/store"
)

// Settings are what a user can choose of any node.
type Settings struct {
	Runtime RuntimeName
	Spares  int
	Network egress.Policy
	// Mirror is tried before every registry, unless it is empty.
	Mirror string
	// AcceptNoLimits lets a hosted node run where it cannot bound a guest's memory and CPU.
	AcceptNoLimits bool
	// NoSharing gives each guest its own copy of its snapshot's pages.
	NoSharing bool
	// AcceptEmulation lets a hosted node use the vm runtime without KVM.
	AcceptEmulation bool
	// AcceptLoss is [preflight.Options.AcceptLoss], for a hosted node.
	AcceptLoss []string
	// ReserveMiB is the memory that launches must leave free. Zero means the default.
	ReserveMiB int
	// ShortLived is for a node that lasts for one command. It does not read a large file again that an earlier one has
	// checked since the machine started, unless the file has been written.
	ShortLived bool
}

type Options struct {
	Settings
	// Hosted is for a server, whose callers are not its operator. Its records
	// and images outlast it, and its builds cannot use the local Docker's images.
	Hosted bool
	// Keep, unless nil, makes named MicroVMs and saves outlast a node that is not hosted.
	Keep *kept.Request
	// Worker, unless nil, makes a hosted node part of a fleet. Its runtime must be gVisor.
	Worker *Worker
	// MayRead says which S3 buckets artifacts may come from.
	MayRead func(bucket string) bool
	// Credentials and SelfAPI are as in [network.Network].
	Credentials  func(*engine.MicroVM) imds.Source
	SelfAPI      func(*engine.MicroVM) http.Handler
	OpenEndpoint func(*engine.MicroVM) (string, error)
	Reporter     observer.Reporter
	// Alarmed hears of each change of an alarm's state. It must not block, and may be nil.
	Alarmed func(monitor.AlarmChange)
}

// Node is safe for concurrent use.
type Node struct {
	Home      state.Home
	Session   *state.Session
	Snapshots *snapshot.Store
	// Temporary is for files that need not outlast the process, and is never synced. A hosted node has none.
	Temporary *snapshot.Store
	// Place is nil without [Options.Keep], and for a runtime that has no snapshots.
	Place   *kept.Place
	Network *network.Network
	Engine  *engine.Engine
	Builder *builder.Builder
	Catalog *catalog.Catalog
	Monitor *monitor.Monitor
	Logs    *logs.Store
	// TokenKey is the stored key of endpoint tokens. Only a node that is hosted, or has a Place, has one.
	TokenKey seal.Key

	options  Options
	records  *store.Store
	backend  *backend
	observer *observer.Observer
	health   *health
	keeper   keeper
	// closers undo Open, last first.
	closers []func() error
	// keepGuests makes the engine leave its MicroVMs running, if it can.
	keepGuests       bool
	left, terminated int
}

// Open clears away what killed processes left, and starts a node.
func Open(ctx context.Context, options Options) (_ *Node, err error) {
	n := &Node{options: options}
	defer func() {
		if err != nil {
			_, _, closeErr := n.Detach()
			err = errors.Join(err, closeErr)
		}
	}()
	if n.Home, err = state.Open(); err != nil {
		return nil, err
	}
	n.Network = &network.Network{
		Policy: options.Network, NoGateway: options.Runtime == Docker, AuthorityKey: preflight.NewAuthorityKey(n.Home),
		Credentials: options.Credentials, SelfAPI: options.SelfAPI, Warn: options.Reporter.Warning,
	}
	steps := []func(context.Context) error{
		n.claimServerDir, n.openSession, n.claimPlace, n.openObserver, n.openStorage, n.openEngine, n.openCatalog, n.adoptMicroVMs, n.adoptKept,
	}
	if options.Worker != nil {
		steps = []func(context.Context) error{n.openWorker}
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	return n, nil
}

func (n *Node) openObserver(ctx context.Context) (err error) {
	n.observer, err = observer.Open(ctx, observer.Options{Home: n.Home, Reporter: n.options.Reporter, Hosted: n.options.Hosted, Alarmed: n.options.Alarmed})
	if err != nil {
		return err
	}
	n.Monitor, n.Logs = n.observer.Monitor, n.observer.Logs
	n.onClose(n.observer.Close)
	return nil
}

// openStorage opens the records, the runtime and the snapshot store, which share a directory.
func (n *Node) openStorage(ctx context.Context) (err error) {
	dir := n.recordsDir()
	recordsFile := filepath.Join(dir, "records.db")
	open := store.OpenExclusive
	if dir == n.Session.Dir {
		open = store.OpenTemporary
	}
	if n.records, err = open(ctx, recordsFile); err != nil {
		return err
	}
	n.onClose(n.records.Close)
	n.health = newHealth(recordsFile, n.options.Reporter)
	if n.backend, err = n.openBackend(ctx, dir); err != nil {
		return err
	}
	n.Snapshots = &snapshot.Store{
		Dir: dir, Home: n.Home, Durable: dir != n.Session.Dir, CheckFiles: n.backend.checkSnapshot, FreeDiskImage: n.backend.freeDiskImage,
	}
	n.onClose(func() error {
		if !n.Snapshots.Durable {
			n.Snapshots.RemoveVersions() // the session's end tries again, and reports it
		}
		return n.backend.close()
	})
	if n.options.Hosted {
		return nil
	}
	temporary := *n.Snapshots
	temporary.Dir, temporary.Durable = n.Session.Dir, false
	n.Temporary = &temporary
	if n.Place != nil {
		n.Snapshots.Temporary = n.Temporary
		n.keeper.journal, err = n.Place.OpenJournal(n.records, n.Snapshots, n.options.Reporter.Warning)
	}
	return err
}

func (n *Node) openEngine(context.Context) error {
	options := engine.Options{
		Runtime:      n.backend.runtime,
		Snapshots:    n.Snapshots,
		FreeMemory:   n.backend.freeMemory,
		FreeDisk:     snapshotRoom(n.Snapshots.Dir),
		Spares:       n.options.Spares,
		OpenEndpoint: n.openEndpoint,
		Observe:      n.observer.Event,
		ObserveHook:  n.observer.Hook,
		Print:        n.observer.Output,
		Metadata:     n.Network.Metadata,
		Egress:       n.grant,
	}
	if worker := n.options.Worker; worker != nil {
		options.Journal, options.Changed = worker.Journal(n.records), worker.Changed
	} else if n.options.Hosted {
		options.Journal = n.journal()
	}
	if n.Place != nil {
		options.Journal = n.keeper.journal
	}
	n.Engine = engine.New(options)
	n.Builder = &builder.Builder{
		Engine: n.Engine, Network: n.Network, Observer: n.observer, BuildDisk: n.backend.build, RuntimeVersion: n.backend.runtime.Version(),
		AddParent: n.backend.addParent, Mirror: n.options.Mirror, ScratchDir: n.Session.Dir, MayRead: n.options.MayRead,
	}
	n.closers = append(n.closers, n.closeEngine) // it has limits of its own, which allow for many MicroVMs
	return nil
}

func (n *Node) openCatalog(ctx context.Context) (err error) {
	n.Catalog, err = catalog.Open(ctx, catalog.Options{
		Store: n.records, Snapshots: n.Snapshots, Engine: n.Engine, Builder: n.Builder, Monitor: n.Monitor, NoteSave: n.noteSave,
		Warn: func(err error) { n.options.Reporter.Warning(err.Error()) },
	})
	if err != nil && n.Place != nil {
		return fmt.Errorf("the project's saves cannot be read: %w\nPut that file back, or give them up with `sandpit disk workspaces remove`", err)
	}
	if err != nil {
		return err
	}
	n.onClose(func() error { n.Catalog.Close(); return nil })
	// The monitor now has its filters, and no MicroVM has been adopted that could print.
	if err := n.Monitor.Recount(ctx); err != nil {
		n.options.Reporter.Warning("alarms start with no counts, since the stored logs cannot be read: " + err.Error())
	}
	return nil
}

// Metrics returns the handler of /metrics, which lets anyone in.
func (n *Node) Metrics() http.Handler {
	return n.Monitor.Metrics(func() map[monitor.ImageState]uint64 { return monitor.Census(n.Engine.List()) })
}
