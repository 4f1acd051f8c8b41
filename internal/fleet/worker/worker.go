// Package worker runs a fleet's guests and builds on one machine. It is a node with no API of its own: gateways offer it
// MicroVMs and call on them, and it reports what becomes of them. It reaches the database only through gateways, and the
// bucket only by the links that they sign. Package rows has the rules that it keeps to.
//
//	link.go, membership.go, cutoff.go   reaching a gateway; joining and heartbeats; losing touch
//	routes.go, calls.go                 what gateways ask
//	resident.go, arrive.go, roles.go    a MicroVM's stay, its beginning, and its credentials
//	reports.go, leave.go                telling gateways of changes; handing a suspended MicroVM over
//	versions.go, builds.go              images
//	journal.go                          what the next process needs
//	drain.go, supervise_linux.go        stopping, and restarting after a crash
package worker

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/bundle"
	"github.com/sandpit/sandpit/internal/fleet/identity"
	"github.com/sandpit/sandpit/internal/fleet/lines/forward"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/ingress"
	"github.com/sandpit/sandpit/internal/node"
	"github.com/sandpit/sandpit/internal/node/observer"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/state/store"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

type Options struct {
	node.Settings
	// Gateways are the addresses of fleet listeners, or of a Service in front of them.
	Gateways []string
	// CACert and JoinToken are files.
	CACert, JoinToken string
	// Advertise is where gateways reach the listener.
	Advertise   string
	Role        protocol.Role
	CPUFeatures []string
	CacheBytes  int64
	Release     string
	// DrainWait is how long MicroVMs may run on after a drain has begun. DrainTimeout bounds the rest of it.
	DrainWait, DrainTimeout time.Duration

	SelfAPI  func(*engine.MicroVM) http.Handler
	Reporter observer.Reporter
	Log      *slog.Logger
}

// Worker is safe for concurrent use.
type Worker struct {
	options  Options
	node     *node.Node
	link     *link
	lines    *forward.Forwarder
	cache    *bundle.Cache
	journal  *journal
	versions *versions
	self     self
	proxy    ingress.Proxy

	ctx    context.Context // ends with Close
	cancel context.CancelFunc
	// closers undo Open, last first.
	closers []func() error

	membership
	draining atomic.Bool
	builds   atomic.Int64
	reports  atomic.Int64  // counts them, for their sequence
	uploads  chan struct{} // a semaphore
	// unreported signals that changed may have entries.
	unreported chan struct{}

	// mu is never held during a call of a MicroVM's methods, since the engine calls back with its own lock held.
	mu        sync.Mutex
	residents map[string]*resident
	changed   map[*resident]struct{}
	// disowned has the tenures that a gateway has been told will never begin here.
	disowned map[protocol.Tenure]struct{}
}

// Open adopts the MicroVMs of the last process, serves gateways on the listener, and goes on to join the fleet.
func Open(ctx context.Context, options Options, listener net.Listener) (_ *Worker, err error) {
	w := &Worker{
		options: options, uploads: make(chan struct{}, maxUploads), unreported: make(chan struct{}, 1),
		residents: map[string]*resident{}, changed: map[*resident]struct{}{}, disowned: map[protocol.Tenure]struct{}{},
		membership: membership{joined: make(chan struct{}), beatNow: make(chan struct{}, 1)},
		proxy:      ingress.Proxy{Log: options.Log, Answered: func(*engine.Handle, int, *http.Request) {}}, // gateways count those
	}
	w.ctx, w.cancel = context.WithCancel(context.WithoutCancel(ctx))
	defer func() {
		if err != nil {
			err = errors.Join(err, w.Close())
		}
	}()
	for _, step := range []func(context.Context) error{w.openLink, w.openNode, w.adopt} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	stop := protocol.Serve(listener, w.link.credentials.WorkerServer(), w.routes())
	w.closers = append(w.closers, func() error { stop(); return nil })
	go w.keepMembership()
	go w.keepReporting()
	go w.versions.keepTidy(w.ctx, w.link)
	return w, nil
}

func (w *Worker) openLink(context.Context) error {
	roots, err := identity.LoadRoots(w.options.CACert)
	if err != nil {
		return err
	}
	if _, err := w.joinToken(); err != nil {
		return err
	}
	credentials, err := identity.NewWorker(roots)
	if err != nil {
		return err
	}
	w.link = newLink(w.ctx, credentials, w.options.Gateways)
	w.lines = forward.New(func(ctx context.Context, batch forward.Batch) error {
		select {
		case <-w.joined:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		_, err := call(ctx, w.link, protocol.AddLines, batch)
		return err
	}, w.options.Reporter.Warning)
	w.closers = append(w.closers, func() error { w.lines.Close(); return nil })
	return nil
}

func (w *Worker) openNode(ctx context.Context) error {
	home, err := state.Open()
	if err != nil {
		return err
	}
	dir, unlock, err := node.LockWorker(home)
	if err != nil {
		return err
	}
	w.closers = append(w.closers, unlock)
	w.node, err = node.Open(ctx, node.Options{
		Settings: w.options.Settings, Hosted: true, Reporter: w.options.Reporter, SelfAPI: w.options.SelfAPI, Credentials: w.credentialsOf,
		OpenEndpoint: func(vm *engine.MicroVM) (string, error) { return vm.Endpoint, nil },
		Worker: &node.Worker{
			Dir: dir, Lines: w.lines.Lines(), Counter: w.lines, CPUFeatures: w.options.CPUFeatures, IsCutOff: w.cutOff.Load,
			Changed: func(vm *engine.MicroVM) { w.noteChange(w.resident(vm.ID)) },
			Journal: func(records *store.Store) engine.Journal {
				w.journal = newJournal(records, w.resident)
				return w.journal
			},
		},
	})
	if err != nil {
		return err
	}
	w.closers = append(w.closers, func() error { _, _, err := w.node.Detach(); return err })
	w.cache, err = bundle.OpenCache(bundle.Options{
		Dir: filepath.Join(dir, "cache"), BudgetBytes: w.options.CacheBytes, Store: bundles{w.link}, CheckRoom: w.node.Engine.CheckDiskRoom,
	})
	return err
}

// ID names the worker in the fleet.
func (w *Worker) ID() string { return protocol.WorkerID(w.self.Secret) }

// CPUFeatures are those that its new guests have.
func (w *Worker) CPUFeatures() []string { return w.node.Portable().CPUFeatures() }

// Joined is closed once it has first joined the fleet.
func (w *Worker) Joined() <-chan struct{} { return w.joined }

// Ready says why it takes no MicroVMs, if it takes none.
func (w *Worker) Ready() error {
	switch {
	case !bounded.IsClosed(w.joined):
		return errors.New("the worker has not joined the fleet")
	case w.draining.Load():
		return errDraining
	case w.cutOff.Load():
		return errors.New("the worker is out of touch with the fleet")
	}
	return w.node.Health()
}

// Close leaves the guests that are still here running, for the next process.
func (w *Worker) Close() (err error) {
	defer w.cancel()
	for _, undo := range slices.Backward(w.closers) {
		err = errors.Join(err, undo())
	}
	return err
}
