// Package simworker simulates a fleet's workers. Each speaks the real protocol over mutual TLS on the loopback, and sends as many
// messages as a real one, but has no guests. One takes three open files, so a process can hold a thousand.
//
// It leaves out commands, files, drains and deadlines.
package simworker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	mathrand "math/rand/v2"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sandpit/sandpit/internal/fleet/identity"
	"github.com/sandpit/sandpit/internal/fleet/lines/forward"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	incarnation = 1
	// A worker has room for thousands of MicroVMs of guestMiB.
	memoryMiB, guestMiB = 256 << 10, 24
)

type Options struct {
	// Gateway is the address of a fleet listener.
	Gateway string
	Roots   *identity.Roots
	Token   string
	// Role is by default to run and build.
	Role        protocol.Role
	CPUFeatures []string
}

// Hooks are a worker's faults. Each may be nil, and may block to delay what it comes before.
type Hooks struct {
	// Offer comes before an offer is looked at. Its error is the worker's refusal. Its ctx ends if the gateway gives up.
	Offer func(ctx context.Context, offer protocol.Offer) error
	// Decided hears how each offer has ended.
	Decided func(offer protocol.Offer, refusal error)
	// Prefetch comes before a version is fetched for no launch, and its error keeps the version cold.
	Prefetch func() error
}

// Worker is safe for concurrent use.
type Worker struct {
	ID string

	options     Options
	secret      string
	address     string
	credentials *identity.Credentials
	client      *http.Client
	lines       *forward.Forwarder
	hooks       atomic.Pointer[Hooks]
	silent      atomic.Bool
	// unreported signals that changed may have entries.
	unreported chan struct{}

	ctx     context.Context // ends with Close
	cancel  context.CancelFunc
	stop    func()
	closing sync.Once

	mu        sync.Mutex
	sequence  int64
	residents map[string]*resident
	changed   map[*resident]struct{}
	disowned  map[protocol.Tenure]bool
	warm      map[uint32]bool
}

// Start returns a worker that has joined. It does not join again once it has been given up.
func Start(ctx context.Context, options Options) (_ *Worker, err error) {
	w := &Worker{
		options: options, secret: rand.Text(), unreported: make(chan struct{}, 1),
		residents: map[string]*resident{}, changed: map[*resident]struct{}{}, disowned: map[protocol.Tenure]bool{}, warm: map[uint32]bool{},
	}
	if w.credentials, err = identity.NewWorker(options.Roots); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	w.ID, w.address = protocol.WorkerID(w.secret), listener.Addr().String()
	w.ctx, w.cancel = context.WithCancel(context.WithoutCancel(ctx))
	w.client = w.connect(w.ctx)
	w.SetHooks(Hooks{})
	w.lines = forward.New(w.sendLines, func(string) {})
	w.stop = protocol.Serve(listener, w.credentials.WorkerServer(), w.routes())
	if err := w.join(ctx); err != nil {
		w.Close()
		return nil, err
	}
	go w.keepBeating()
	go w.keepReporting()
	return w, nil
}

func (w *Worker) connect(ctx context.Context) *http.Client {
	return protocol.NewClient(ctx, w.credentials, func() string { return w.options.Gateway }, true)
}

func (w *Worker) join(ctx context.Context) error {
	ctx, hangUp := context.WithCancel(ctx) // this connection has no certificate
	defer hangUp()
	admission, err := protocol.Join.Call(ctx, w.connect(ctx), identity.GatewayHost, protocol.Application{
		Token: w.options.Token, Secret: w.secret, CertificateRequest: w.credentials.Request(), Load: w.load(),
		Profile: protocol.Profile{
			Protocol: protocol.Version, Release: "simulated", Address: w.address, Role: cmp.Or(w.options.Role, protocol.RunAndBuild),
			Incarnation: incarnation, CPUFeatures: w.options.CPUFeatures,
		},
	})
	if err != nil {
		return err
	}
	return w.credentials.SetCertificate(admission.Certificate)
}

// Call calls the worker's gateway in the worker's name.
func Call[In, Out any](ctx context.Context, w *Worker, route protocol.Route[In, Out], in In) (out Out, _ error) {
	if w.silent.Load() {
		return out, protocol.ErrUnreachable
	}
	return route.Call(ctx, w.client, identity.GatewayHost, in)
}

func (w *Worker) keepBeating() {
	// Workers that start together must not beat together.
	for pause := mathrand.N(protocol.HeartbeatInterval); bounded.Sleep(w.ctx, pause); pause = protocol.HeartbeatInterval {
		_ = w.Beat(w.ctx) // there is always the next
	}
}

// ErrGivenUp is the answer to a heartbeat of a worker that the fleet counts as lost.
var ErrGivenUp = errors.New("the fleet has given the worker up")

// Beat sends a heartbeat before its time.
func (w *Worker) Beat(ctx context.Context) error {
	reply, err := Call(ctx, w, protocol.Beat, protocol.Heartbeat{Load: w.load()})
	if reply.Rejoin {
		return ErrGivenUp
	}
	return err
}

func (w *Worker) load() protocol.Load {
	w.mu.Lock()
	defer w.mu.Unlock()
	return protocol.Load{MicroVMs: len(w.residents), FreeMiB: int64(memoryMiB - guestMiB*len(w.residents)), Warm: slices.Collect(maps.Keys(w.warm))}
}

func (w *Worker) sendLines(ctx context.Context, batch forward.Batch) error {
	if _, err := Call(ctx, w, protocol.AddLines, batch); w.ctx.Err() == nil { // or Close would wait for them
		return err
	}
	return nil
}

func (w *Worker) SetHooks(hooks Hooks) { w.hooks.Store(&hooks) }

// SetSilent has the worker send nothing and answer nothing, as in a partition.
func (w *Worker) SetSilent(silent bool) { w.silent.Store(silent) }

// Close ends the worker as a power cut would, except that its port refuses connections. It may be repeated.
func (w *Worker) Close() {
	w.closing.Do(func() {
		w.cancel()
		w.stop()
		w.lines.Close()
	})
}
