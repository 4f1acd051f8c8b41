package gateway

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/aws/imds"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/bucket"
	"github.com/sandpit/sandpit/internal/fleet/identity"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/fleet/rows"
	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/postgres"
	"github.com/sandpit/sandpit/internal/testkit/simworker"
)

const region, joinToken = "us-east-1", "the-shared-join-token"

// rig is a gateway in this process, with real PostgreSQL and simulated workers.
type rig struct {
	*Gateway
	t     *testing.T
	roots *identity.Roots
}

// newRig takes a nil cluster for a fleet without Kubernetes.
func newRig(t *testing.T, cluster Cluster) *rig {
	t.Parallel()
	certFile, keyFile := filepath.Join(t.TempDir(), "ca.pem"), filepath.Join(t.TempDir(), "ca.key")
	testkit.Check(t, identity.WriteAuthority(certFile, keyFile))
	first := &rig{t: t, roots: testkit.Must(identity.LoadRoots(certFile))(t)}
	return first.open(Options{
		DatabaseURL: postgres.Database(t), Bucket: memoryBucket(t), Authority: testkit.Must(identity.LoadAuthority(certFile, keyFile))(t),
		Cluster: cluster, Accounts: []string{"sandpit/worker"}, JoinToken: joinToken, LostAfter: lostAfter, Domain: "vm.test",
		Role: roleOf, Alarmed: func(monitor.AlarmChange) {}, Log: slog.New(slog.DiscardHandler),
	})
}

// open starts a gateway whose front has one pinned route, which answers with the gateway's id, the caller's address and the body.
func (r *rig) open(options Options) *rig {
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))(r.t)
	options.Advertise, options.ScratchDir = listener.Addr().String(), r.t.TempDir()
	opened := &rig{testkit.Must(Open(r.t.Context(), options))(r.t), r.t, r.roots}
	opened.GuardResumes(func(_ *engine.Handle, resume func() error) error { return resume() })
	opened.Serve(listener, opened.front())
	r.t.Cleanup(opened.Close)
	return opened
}

func (r *rig) front() http.Handler {
	return r.Pin(func(request *http.Request) string { return request.URL.Path }, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		w.Header().Set("Plain", strconv.FormatBool(request.TLS == nil))
		_, _ = io.WriteString(w, r.id+" "+request.RemoteAddr+" "+string(body))
	}))
}

// roleOf gives credentials that name their MicroVM.
func roleOf(roleARN, microVM string) imds.Source {
	if roleARN == "" {
		return nil
	}
	return func(context.Context) (imds.Credentials, error) { return imds.Credentials{AccessKeyID: microVM}, nil }
}

// memoryBucket stands in for S3, since a real server takes longer to start than these tests take to run.
func memoryBucket(t *testing.T) bucket.Options {
	var objects sync.Map
	mux := http.NewServeMux()
	mux.HandleFunc("HEAD /fleet", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("POST /fleet", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<DeleteResult/>") })
	mux.HandleFunc("PUT /fleet/{key...}", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if _, exists := objects.LoadOrStore(r.PathValue("key"), body); exists {
			w.WriteHeader(http.StatusPreconditionFailed)
		}
	})
	mux.HandleFunc("GET /fleet/{key...}", func(w http.ResponseWriter, r *http.Request) {
		if body, exists := objects.Load(r.PathValue("key")); exists {
			w.Header().Set("Content-Length", strconv.Itoa(len(body.([]byte))))
			_, _ = w.Write(body.([]byte))
		} else {
			http.NotFound(w, r)
		}
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return bucket.Options{URL: "s3://fleet", Endpoint: server.URL, Region: region, AccessKeyID: "test", SecretAccessKey: "test"}
}

func (r *rig) tryJoin(options simworker.Options) (*simworker.Worker, error) {
	options.Gateway, options.Roots = r.options.Advertise, r.roots
	w, err := simworker.Start(r.t.Context(), options)
	if err == nil {
		r.t.Cleanup(w.Close)
		r.hear(w)
	}
	return w, err
}

// workers adds some that run and build.
func (r *rig) workers(count int, features ...string) (added []*simworker.Worker) {
	for range count {
		added = append(added, testkit.Must(r.tryJoin(simworker.Options{Token: joinToken, CPUFeatures: features}))(r.t))
	}
	return added
}

// hear brings the gateway's view of the workers up to date.
func (r *rig) hear(workers ...*simworker.Worker) {
	for _, w := range workers {
		testkit.Check(r.t, w.Beat(r.t.Context()))
	}
	testkit.Check(r.t, r.members.refresh(r.t.Context()))
}

// deploy has a worker build an image.
func (r *rig) deploy() *engine.Version {
	upload := testkit.Must(r.Catalog.NewUpload(r.t.Context(), 0))(r.t)
	defer upload.Close()
	image := testkit.Must(r.Catalog.Deploy(r.t.Context(), catalog.Deployment{
		Region: region, Name: "app", Owner: catalog.Owner{Service: "shop"},
		Config: catalog.Config{BaseImageARN: arn.BaseImage(region), CodeArtifact: catalog.CodeArtifact{URI: "upload://app"}},
	}, upload))(r.t)
	testkit.Eventually(r.t, "the build has ended", func() bool {
		image = testkit.Must(r.Catalog.Image(image.ARN))(r.t)
		return image.State != catalog.Creating
	})
	version, release, err := r.Catalog.Acquire(image.ARN, "")
	testkit.Check(r.t, err)
	release()
	return version
}

// run returns once the MicroVM's row says that it runs.
func (r *rig) run(version *engine.Version, launch engine.Launch) rows.Row {
	return r.await(testkit.Must(r.Launch(version, launch))(r.t).ID, engine.Running)
}

func (r *rig) row(id string) rows.Row { return testkit.Must(r.microVMs.Get(r.t.Context(), id))(r.t) }

func (r *rig) await(id string, state engine.State) rows.Row {
	r.t.Helper()
	testkit.Eventually(r.t, "the MicroVM is "+string(state), func() bool { return r.row(id).Status.State == state })
	return r.row(id)
}

func (r *rig) suspend(id string) rows.Row {
	testkit.Check(r.t, testkit.Must(r.Get(id))(r.t).Suspend())
	return r.await(id, engine.Suspended)
}

func (r *rig) exec(statement string, args ...any) {
	testkit.Check(r.t, r.db.Do(r.t.Context(), func(ctx context.Context, pool *pgxpool.Pool) error {
		_, err := pool.Exec(ctx, statement, args...)
		return err
	}))
}

// ranked returns the workers in the order that gateways prefer them for a version.
func ranked(version *engine.Version, workers []*simworker.Worker) []*simworker.Worker {
	return byScore(version.Bundle.ID, workers, func(w *simworker.Worker) string { return w.ID })
}

// stayCold is the hooks of a worker that fetches a version only for a launch.
var stayCold = simworker.Hooks{Prefetch: func() error { return engine.ErrCapacity }}

func refusing(err error) simworker.Hooks {
	return simworker.Hooks{Offer: func(context.Context, protocol.Offer) error { return err }}
}

func setHooks(workers []*simworker.Worker, hooks simworker.Hooks) {
	for _, w := range workers {
		w.SetHooks(hooks)
	}
}
