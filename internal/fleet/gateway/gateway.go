// Package gateway is a fleet's [control.Backend] and [catalog.Builder]. It keeps nothing that another gateway could not read
// from the database, so any number can serve one fleet. Package rows has the rules that it keeps to.
//
//	backend.go, handles.go, endpoints.go   finding MicroVMs, also while the database is down
//	lists.go                               finding many
//	microvm.go, follow.go, traffic.go      one MicroVM: what a caller can do, and reaching it wherever it is
//	placement.go, offers.go                choosing a worker, and handing a MicroVM to it
//	copies.go, builds.go                   forks, saves and builds
//	routes.go, joining.go, reports.go      what workers ask
//	members.go, losses.go, peers.go        the workers, giving one up, and the other gateways
//	sweep.go, ends.go                      what is due without a caller
package gateway

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/aws/imds"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/bucket"
	"github.com/sandpit/sandpit/internal/fleet/bundlestore"
	"github.com/sandpit/sandpit/internal/fleet/database"
	"github.com/sandpit/sandpit/internal/fleet/identity"
	"github.com/sandpit/sandpit/internal/fleet/kubernetes"
	"github.com/sandpit/sandpit/internal/fleet/lines"
	"github.com/sandpit/sandpit/internal/fleet/lines/forward"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/fleet/records"
	"github.com/sandpit/sandpit/internal/fleet/rows"
	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/state/seal"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/fault"
	"github.com/sandpit/sandpit/internal/util/hostname"
)

const (
	// bucketFresh is how long a check of the bucket holds.
	bucketFresh, bucketTimeout = time.Second, 15 * time.Second
	// startChecks lets a new bucket fail its first writes.
	startChecks = 3
	// censusFresh is how long a count of all MicroVMs holds, since it reads every live row.
	censusFresh = time.Second
)

// Cluster is what a gateway asks of Kubernetes. [*kubernetes.Client] is one.
type Cluster interface {
	Review(ctx context.Context, token string) (kubernetes.Pod, error)
	State(ctx context.Context, pod kubernetes.Pod) (kubernetes.State, error)
}

type Options struct {
	DatabaseURL string
	Bucket      bucket.Options
	Authority   *identity.Authority
	// Advertise is where other gateways reach the listener.
	Advertise string
	// Workers join as pods of one of Accounts, which are NAMESPACE/NAME. Without a Cluster, they join with JoinToken.
	Cluster   Cluster
	Accounts  []string
	JoinToken string
	// BuilderAccounts, unless it is empty, has the only ones that may build, and so get builds' secrets. They may do nothing else.
	BuilderAccounts []string
	// LostAfter is how long a worker may be silent before its running MicroVMs are ended.
	LostAfter time.Duration
	// Programs are those of this release that a worker may bring to others.
	Programs []string
	// ScratchDir takes zips on their way to a builder.
	ScratchDir string
	// LogBudgetBytes is zero for the default.
	LogBudgetBytes int64

	// Domain is what the endpoints' host names end in.
	Domain string
	// MayRead says which S3 buckets artifacts may come from.
	MayRead func(bucket string) bool
	// Role returns nil for a MicroVM that gets no credentials.
	Role func(roleARN, microVM string) imds.Source
	// Alarmed hears of a change of an alarm's state at one gateway only.
	Alarmed func(monitor.AlarmChange)
	Log     *slog.Logger
}

// Gateway is safe for concurrent use.
type Gateway struct {
	Catalog *catalog.Catalog
	Monitor *monitor.Monitor
	Logs    *lines.Store
	Keys    *auth.Keys
	// TokenKey is that of endpoint tokens.
	TokenKey seal.Key
	// Events takes what happens at the gateway itself.
	Events *forward.Forwarder

	options  Options
	id       string
	db       *database.DB
	microVMs rows.MicroVMs
	mirror   *records.Mirror
	secrets  records.Secrets
	turns    *records.Turns
	*records.Memos
	bundles *bundlestore.Store
	scratch *snapshot.Store

	members  *members
	peers    *peers
	handles  recent[string, *microVM]
	versions recent[string, *engine.Image]
	ends     ends
	names    endpointNames
	searches *rate.Limiter
	// listed has what long lists have read lately.
	listed recent[rowKey, *microVM]
	// listMeasures keeps a list from waiting on each of a thousand workers in turn.
	listMeasures *rate.Limiter
	// clusterFailedAt is when Kubernetes last failed to say what had become of a pod.
	clusterFailedAt atomic.Pointer[time.Time]
	// reviews keeps anyone who reaches the listener from flooding the API server.
	reviews     *rate.Limiter
	checkBucket func() (struct{}, error)
	resumeGuard func(*engine.Handle, func() error) error

	ctx    context.Context // ends with Close
	cancel context.CancelFunc
	work   sync.WaitGroup
	// closers undo Open, last first.
	closers []func()
}

// Open connects to the database and the bucket, and reads the catalog. Nothing happens until Serve.
func Open(ctx context.Context, options Options) (_ *Gateway, err error) {
	g := &Gateway{options: options, id: rand.Text(), searches: rate.NewLimiter(searchCalls, searchBurst), scratch: &snapshot.Store{Dir: options.ScratchDir}}
	g.reviews, g.listMeasures = rate.NewLimiter(50, 200), rate.NewLimiter(listMeasures, listMeasureBurst)
	g.ctx, g.cancel = context.WithCancel(context.WithoutCancel(ctx))
	defer func() {
		if err != nil {
			g.Close()
		}
	}()
	for _, step := range []func(context.Context) error{g.openDatabase, g.openBucket, g.openCatalog, g.openMembers} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	return g, nil
}

func (g *Gateway) openDatabase(ctx context.Context) (err error) {
	if g.db, err = database.Open(ctx, g.options.DatabaseURL, g.options.Log); err != nil {
		return err
	}
	g.closers = append(g.closers, g.db.Close)
	g.microVMs, g.turns, g.Memos = rows.MicroVMs{DB: g.db}, records.NewTurns(g.db), records.NewMemos(g.db)
	g.secrets, err = records.LoadSecrets(ctx, g.db)
	g.TokenKey, g.names = g.secrets.Tokens, newEndpointNames(g.secrets.Endpoints, g.options.Domain)
	return err
}

// openBucket refuses a bucket that has never worked. A fleet that has workers goes on through an outage.
func (g *Gateway) openBucket(ctx context.Context) error {
	b, err := bucket.Open(ctx, g.options.Bucket)
	if err != nil {
		return err
	}
	g.bundles = bundlestore.New(g.db, b)
	g.checkBucket = freshFor(bucketFresh, func() (struct{}, error) {
		ctx, cancel := context.WithTimeout(g.ctx, bucketTimeout)
		defer cancel()
		if err := b.Check(ctx); err != nil {
			return struct{}{}, fault.Unavailable.Because(err, "The fleet's bucket is unavailable, so no snapshot can be stored now. Running MicroVMs go on. Try again later.")
		}
		return struct{}{}, nil
	})
	err = b.Check(ctx)
	for tries := 1; err != nil && tries < startChecks && bounded.Sleep(ctx, time.Second); tries++ {
		err = b.Check(ctx)
	}
	if err != nil {
		if workers, _ := (rows.Members{DB: g.db}).Workers(ctx, nil); len(workers) == 0 {
			return err
		}
		g.options.Log.Warn("the bucket is unavailable", "error", err)
	}
	return g.bundles.TrustPrograms(ctx, g.options.Programs...)
}

func (g *Gateway) openCatalog(ctx context.Context) error {
	warn := func(err error) { g.warn("background work failed", err) }
	g.Logs = lines.New(g.db, lines.Options{BudgetBytes: g.options.LogBudgetBytes, Warn: warn})
	g.Events = forward.New(g.Logs.Add, func(text string) { g.options.Log.Warn(text) })
	changes := make(chan monitor.AlarmChange, queuedAlarms)
	g.work.Go(func() { g.passOnAlarms(changes) })
	g.Monitor = monitor.New(monitor.Options{Logs: g.Logs, Timelines: g.Logs.Timelines, OnError: warn, Alarmed: func(change monitor.AlarmChange) {
		select {
		case changes <- change:
		default: // another gateway has it too
		}
	}})
	g.mirror = records.NewMirror(g.db)
	g.Catalog = catalog.OpenShared(catalog.SharedOptions{
		Shared: g.mirror, Keeper: g.id, Key: g.secrets.Seal, Scratch: g.scratch, Builder: builds{g}, Monitor: g.Monitor, Warn: warn,
	})
	g.mirror.Follow(g.Catalog.Apply)
	g.Keys = auth.KeysIn(g.mirror.Keys())
	g.closers = append(g.closers, g.Monitor.Close, g.Events.Close, g.Catalog.Close)
	_, err := g.mirror.Refresh(ctx)
	return err
}

func (g *Gateway) openMembers(ctx context.Context) error {
	table, credentials := rows.Members{DB: g.db}, g.options.Authority.Gateway()
	g.members = newMembers(g.ctx, table, credentials)
	g.peers = &peers{ctx: g.ctx, table: table, credentials: credentials, id: g.id, address: g.options.Advertise}
	return errors.Join(g.members.refresh(ctx), g.peers.refresh(ctx))
}

// Serve answers workers and other gateways on the listener, and does the fleet's background work, until Close.
// Front is what serves callers. It comes after [control.New].
func (g *Gateway) Serve(listener net.Listener, front http.Handler) {
	stop := protocol.Serve(listener, g.members.credentials.GatewayServer(), g.routes(front))
	g.closers = append(g.closers, func() { g.warn("leaving the fleet", g.peers.leave()) }, stop)
	g.work.Go(func() { g.mirror.Run(g.ctx) })
	g.work.Go(func() { g.Logs.Follow(g.ctx, g.Monitor) })
	g.beginSweeps()
}

// Around has each request see every change to the keys and the catalog that was made before it, through any gateway.
// While the database is down, it sees the last that this gateway knew. An endpoint's requests need neither.
func (g *Gateway) Around(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, isEndpoint := g.names.idOf(hostname.Of(r.Host)); !isEndpoint {
			_, _ = g.mirror.Refresh(r.Context()) // a call that needs the database reports that it is down
		}
		next.ServeHTTP(w, r)
	})
}

// Health fails if the database or the bucket is down.
func (g *Gateway) Health() error {
	if g.db.IsDown() {
		return database.ErrDown
	}
	_, err := g.checkBucket()
	return err
}

// Metrics returns the handler of /metrics, which lets anyone in.
func (g *Gateway) Metrics() http.Handler {
	census := freshFor(censusFresh, func() ([]rows.Count, error) { return g.microVMs.Census(g.ctx) })
	return g.Monitor.Metrics(func() map[monitor.ImageState]uint64 {
		found, err := census()
		if err != nil {
			return nil
		}
		counts := map[monitor.ImageState]uint64{}
		for _, count := range found {
			counts[monitor.ImageState{ImageARN: count.ImageARN, State: count.State}] = uint64(count.MicroVMs)
		}
		return counts
	})
}

// Close affects no MicroVM. It cuts short the builds that this gateway began.
func (g *Gateway) Close() {
	for _, undo := range slices.Backward(g.closers) {
		undo()
	}
	g.cancel()
	g.work.Wait()
}

// warn leaves out an outage of the database, which is logged once.
func (g *Gateway) warn(what string, err error, args ...any) {
	if err != nil && g.ctx.Err() == nil && !errors.Is(err, database.ErrDown) {
		g.options.Log.Warn(what, append(args, "error", err)...)
	}
}
