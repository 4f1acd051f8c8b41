// Package node puts together what stands in for AWS on this machine: a
// runtime, a builder, the engine, the catalog, their records, the logs and the monitor.
// `dev` and `serve` are two thin layers over it.
package node

import (
	"context"
	"errors"
	"net/http"
	"path/filepath"
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/aws/imds"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/node/preflight"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/state/seal"
	"github.com/sandpit/sandpit/internal/state/store"
)

const (
	// shutdownPatience is how long terminate hooks may hold up a shutdown.
	shutdownPatience = 5 * time.Second
	closeTimeout     = 15 * time.Second
)

var errStuck = errors.New("stopped without clearing up, since the disk does not answer; the next start does that")

// Settings are what a user can choose of any platform.
type Settings struct {
	Runtime RuntimeName
	Spares  int
	Network egress.Policy
	// Mirror is tried before every registry, unless it is empty.
	Mirror string
	// AcceptNoLimits lets a hosted platform run where it cannot bound a guest's memory and CPU.
	AcceptNoLimits bool
	// AcceptEmulation lets a hosted platform use the vm runtime without KVM.
	AcceptEmulation bool
	// AcceptLoss is [preflight.Options.AcceptLoss], for a hosted platform.
	AcceptLoss []string
	// ReserveMiB is the memory that launches must leave free. Zero means the default.
	ReserveMiB int
}

// Options configure a Platform.
type Options struct {
	Settings
	// Hosted is for a server, whose callers are not its operator. Its records
	// and images outlast it, and its builds cannot use the local Docker's images.
	Hosted bool
	// MayRead says which S3 buckets artifacts may come from.
	MayRead func(bucket string) bool
	// Credentials returns nil for a MicroVM that gets none. It may be nil itself.
	Credentials  func(*engine.MicroVM) imds.Source
	OpenEndpoint func(*engine.MicroVM) (string, error)
	Reporter     Reporter
	// Alarmed hears of each change of an alarm's state. It must not block, and may be nil.
	Alarmed func(monitor.AlarmChange)
}

// Reporter tells the user what happens. It is called concurrently.
type Reporter interface {
	Event(*engine.MicroVM, engine.Event)
	Output(*engine.MicroVM, runtime.Line)
	BuildOutput(runtime.Line)
	Notice(text string)
	Warning(text string)
}

// Node is safe for concurrent use.
type Node struct {
	Home    state.Home
	Session *state.Session
	Engine  *engine.Engine
	Catalog *catalog.Catalog
	Monitor *monitor.Monitor
	// TokenKey is the stored key of endpoint tokens. Only a hosted platform has one.
	TokenKey seal.Key

	options  Options
	backend  *backend
	health   *health
	logs     *logs.Writer
	follower *follower
	backlogs backlogs

	logStore     *logs.Store
	authorityKey *preflight.AuthorityKey
	// closers undo Open, last first.
	closers []func() error
	// leaving makes the engine leave its MicroVMs running, if it can.
	leaving          bool
	left, terminated int
}

// Open clears away what killed processes left, and starts a platform.
func Open(ctx context.Context, options Options) (_ *Node, err error) {
	p := &Node{options: options}
	defer func() {
		if err != nil {
			_, _, closeErr := p.Leave()
			err = errors.Join(err, closeErr)
		}
	}()
	if p.Home, err = state.Open(); err != nil {
		return nil, err
	}
	for _, open := range []func(context.Context) error{p.claimServerDir, p.openSession, p.openLogs, p.openEngine} {
		if err := open(ctx); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// onClose adds a step to Close, which gives up on it after closeTimeout.
func (p *Node) onClose(undo func() error) {
	p.closers = append(p.closers, func() error {
		result := make(chan error, 1)
		go func() { result <- undo() }()
		select {
		case err := <-result:
			return err
		case <-time.After(closeTimeout):
			return errStuck
		}
	})
}

// Close terminates every MicroVM, says how many there were, and leaves nothing running.
func (p *Node) Close() (terminated int, err error) {
	p.backlogs.closing.Store(true)
	for _, undo := range slices.Backward(p.closers) {
		err = errors.Join(err, undo())
		if errors.Is(err, errStuck) { // the rest would close what that step is still using
			break
		}
	}
	return p.terminated, err
}

// Leave is Close, but leaves MicroVMs as they are for the next server to adopt,
// if the runtime can. It says how many it left, and how many it had to terminate.
func (p *Node) Leave() (left, terminated int, err error) {
	p.leaving = true
	terminated, err = p.Close()
	return p.left, terminated, err
}

func (p *Node) openEngine(ctx context.Context) error {
	dir := p.recordsDir()
	records, err := store.OpenExclusive(ctx, filepath.Join(dir, "records.db"))
	if err != nil {
		return err
	}
	p.onClose(records.Close)
	if p.backend, err = p.openBackend(ctx, dir); err != nil {
		return err
	}
	versionsDir := filepath.Join(dir, "versions")
	p.onClose(func() error {
		if !p.options.Hosted {
			p.discardAll(versionsDir)
		}
		return p.backend.close()
	})

	p.health = newHealth(filepath.Join(dir, "records.db"), p.options.Reporter)
	microVMs := journal{store.TableOf[engine.Record](records, "microvm"), p.health}
	options := engine.Options{
		Runtime:       p.backend.runtime,
		Dir:           filepath.Join(dir, "suspended"),
		FreeMemory:    p.backend.freeMemory,
		FreeDisk:      snapshotRoom(dir),
		CheckSnapshot: checkSnapshot,
		SetAside:      p.Home.SetAside,
		Spares:        p.options.Spares,
		OpenEndpoint:  p.options.OpenEndpoint,
		Observe:       p.observe,
		ObserveHook:   p.Monitor.Hook,
		Print:         p.print,
		Metadata:      p.metadata,
		Egress:        p.grant,
	}
	if p.options.Hosted {
		options.Journal = microVMs
	}
	p.Engine = engine.New(options)
	p.closers = append(p.closers, p.closeEngine) // it has limits of its own, which allow for many MicroVMs

	p.Catalog, err = catalog.Open(ctx, catalog.Options{
		Store:   records,
		Dir:     versionsDir,
		Engine:  p.Engine,
		Builder: zipBuilder{p},
		Trouble: func(err error) { p.options.Reporter.Warning(err.Error()) },
	})
	if err != nil {
		return err
	}
	p.onClose(func() error { p.Catalog.Close(); return nil })
	p.follow(ctx)
	if !p.options.Hosted {
		return nil
	}
	return p.adoptMicroVMs(microVMs)
}

func (p *Node) closeEngine() error {
	if p.leaving {
		var left bool
		if p.left, left = p.Engine.Leave(); left {
			return nil
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), shutdownPatience)
	defer cancel()
	p.terminated = p.Engine.Close(ctx)
	return nil
}

func (p *Node) metadata(vm *engine.MicroVM) http.Handler {
	if p.options.Credentials == nil {
		return imds.New(nil)
	}
	return imds.New(p.options.Credentials(vm))
}
