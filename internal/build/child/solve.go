//go:build linux

package child

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/containerd/platforms"
	"github.com/moby/buildkit/client"
	"github.com/moby/buildkit/exporter/containerimage/exptypes"
	"github.com/moby/buildkit/frontend"
	dockerfile "github.com/moby/buildkit/frontend/dockerfile/builder"
	"github.com/moby/buildkit/frontend/gateway/forwarder"
	"github.com/moby/buildkit/session"
	"github.com/moby/buildkit/solver"
	"github.com/moby/buildkit/solver/bboltcachestorage"
	"github.com/moby/buildkit/solver/llbsolver"
	"github.com/moby/buildkit/solver/pb"
	"github.com/moby/buildkit/worker"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/sandpit/sandpit/internal/build/buildspec"
	"github.com/sandpit/sandpit/internal/build/report"
	"github.com/sandpit/sandpit/internal/build/startable"
)

const frontendName = "dockerfile.v0"

// solve builds the image and writes its disk.
func solve(ctx context.Context, w *cacheWorker, build *Build, progress func(string)) (Result, error) {
	sessions, err := acceptSession(ctx, build)
	if err != nil {
		return Result{}, err
	}
	job, bridge, err := newJob(ctx, w, sessions)
	if err != nil {
		return Result{}, err
	}
	job.SessionID = build.SessionID
	defer job.Discard() //nolint:errcheck // it has no way to fail
	defer followProgress(ctx, job, progress)()

	request := frontend.SolveRequest{Frontend: frontendName, FrontendOpt: frontendOptions(build)}
	result, err := bridge.Solve(ctx, request, build.SessionID)
	if err != nil {
		return Result{}, err
	}
	// The steps have not run yet, so a mistake here costs no time.
	config, err := startableConfig(result.Metadata[exptypes.ExporterImageConfigKey], build.Spec)
	if err != nil {
		return Result{}, err
	}
	if result.Ref == nil {
		return Result{}, startable.ErrNoFiles
	}
	defer result.Ref.Release(ctx) //nolint:errcheck // the next build drops what is left
	disk, err := writeDisk(ctx, result.Ref, build)
	return Result{config, disk}, err
}

func acceptSession(ctx context.Context, build *Build) (*session.Manager, error) {
	file := os.NewFile(sessionFD, "session")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	sessions, err := session.NewManager()
	if err != nil {
		return nil, err
	}
	go sessions.HandleConn(ctx, conn, build.SessionHeaders) //nolint:errcheck // whatever needs the session reports its loss
	return sessions, nil
}

// newJob assembles BuildKit without the daemon around it: no API, history or
// exporters, and no entitlements.
func newJob(ctx context.Context, w *cacheWorker, sessions *session.Manager) (*solver.Job, frontend.FrontendLLBBridge, error) {
	workers := &worker.Controller{}
	if err := workers.Add(w); err != nil {
		return nil, nil, err
	}
	keys, err := bboltcachestorage.NewStore(filepath.Join(w.Root, "keys.db"))
	if err != nil {
		return nil, nil, err
	}
	llb, err := llbsolver.New(llbsolver.Opt{
		WorkerController: workers,
		SessionManager:   sessions,
		Frontends: map[string]frontend.Frontend{
			frontendName: forwarder.NewGatewayForwarder(workers.Infos(), dockerfile.Build),
		},
	})
	if err != nil {
		return nil, nil, err
	}
	// The LLB solver reports progress only through the daemon's history, so
	// the job runs on a graph solver of our own.
	graph := solver.NewSolver(solver.SolverOpt{
		DefaultCache: solver.NewCacheManager(ctx, "local", keys, worker.NewCacheResultStorage(workers)),
		ResolveOpFunc: func(vertex solver.Vertex, builder solver.Builder) (solver.Op, error) {
			if op, ok := vertex.Sys().(*pb.Op); ok && op.GetExec() != nil && op.Platform != nil {
				if err := startable.CheckPlatform("a RUN step", op.Platform.Spec(), platforms.DefaultSpec()); err != nil {
					return nil, err
				}
			}
			return w.ResolveOp(vertex, llb.Bridge(builder), sessions, worker.ProxyOpt{})
		},
	})
	job, err := graph.NewJob("build")
	if err != nil {
		return nil, nil, err
	}
	return job, llb.Bridge(job), nil
}

func frontendOptions(build *Build) map[string]string {
	options := build.Spec.FrontendOptions()
	options["cmdline"] = frontendName // this says that the syntax line has been followed already
	options["image-resolve-mode"] = pb.AttrImageResolveModePreferLocal
	if build.Fresh {
		options["image-resolve-mode"] = pb.AttrImageResolveModeForcePull
		options["no-cache"] = ""
	}
	return options
}

// followProgress prints a job's progress until the returned function is called.
func followProgress(ctx context.Context, job *solver.Job, progress func(string)) (stop func()) {
	statuses := make(chan *client.SolveStatus)
	printed := make(chan struct{})
	go job.Status(ctx, statuses) //nolint:errcheck // it fails only when ctx ends
	go func() {
		defer close(printed)
		report.Follow(statuses, progress)
	}()
	return func() {
		job.CloseProgress()
		<-printed
	}
}

func startableConfig(encoded []byte, spec buildspec.Spec) (v1.ImageConfig, error) {
	var image v1.Image
	if err := json.Unmarshal(encoded, &image); err != nil {
		return v1.ImageConfig{}, fmt.Errorf("reading the image's configuration: %w", err)
	}
	return startable.Config(image, platforms.DefaultSpec(), spec)
}
