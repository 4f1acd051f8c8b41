//go:build linux

package child

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/containerd/containerd/v2/core/diff/apply"
	ctdmetadata "github.com/containerd/containerd/v2/core/metadata"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/containerd/v2/plugins/content/local"
	"github.com/containerd/containerd/v2/plugins/diff/walking"
	"github.com/containerd/containerd/v2/plugins/snapshots/native"
	"github.com/containerd/containerd/v2/plugins/snapshots/overlay"
	"github.com/containerd/containerd/v2/plugins/snapshots/overlay/overlayutils"
	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	"github.com/moby/buildkit/cache"
	"github.com/moby/buildkit/cache/metadata"
	"github.com/moby/buildkit/client"
	containerdsnapshot "github.com/moby/buildkit/snapshot/containerd"
	"github.com/moby/buildkit/util/leaseutil"
	"github.com/moby/buildkit/worker/base"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"go.etcd.io/bbolt"
	"golang.org/x/sync/semaphore"

	"github.com/sandpit/sandpit/internal/build/runstep"
	"github.com/sandpit/sandpit/internal/egress"
)

const (
	// namespace is ours in containerd's database.
	namespace = "buildkit"
	// workerID is part of every cache record, so it must never change.
	workerID = "sandpit"

	// BuildKit knows the snapshotters by these names.
	overlayName = "overlayfs"
	nativeName  = "native"
)

// A cacheWorker is BuildKit's worker over one cache directory. Its databases
// are transactional, and stay open until the process exits.
type cacheWorker struct {
	*base.Worker
	tags     tagStore
	pulls    *pullTransport
	mirrored bool
	// local is nil unless bases may come from the local Docker engine.
	local  *localImages
	shared sharedBases
	// temporary is set if this cache is not the persistent one. fresh is set if the registries must be asked.
	temporary, fresh bool
}

func openWorker(ctx context.Context, dir, scratch string, shared sharedBases, build *Build, progress func(string)) (*cacheWorker, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	name, snapshotter, err := openSnapshotter(dir, scratch)
	if err != nil {
		return nil, err
	}
	if err := dropUnrecorded(ctx, snapshotter, filepath.Join(dir, name, "snapshots")); err != nil {
		return nil, err
	}
	blobs, err := local.NewStore(filepath.Join(dir, "content"))
	if err != nil {
		return nil, err
	}
	bolt, err := bbolt.Open(filepath.Join(dir, "containerd.db"), 0o600, nil)
	if err != nil {
		return nil, err
	}
	db := ctdmetadata.NewDB(bolt, blobs, map[string]snapshots.Snapshotter{name: snapshotter})
	if err := db.Init(ctx); err != nil {
		return nil, err
	}
	records, err := metadata.NewStore(filepath.Join(dir, "records.db"))
	if err != nil {
		return nil, err
	}

	content := containerdsnapshot.NewContentStore(db.ContentStore(), namespace)
	pulls := confinePulls(egress.Pulls{Policy: build.Network.Policy, Named: build.Registries})
	temporary := dir != string(shared)
	var transport http.RoundTripper = pulls
	if temporary {
		transport = sharedTransport{shared, pulls}
	}
	worker, err := base.NewWorker(ctx, base.WorkerOpt{
		ID:             workerID,
		Root:           dir,
		Platforms:      []v1.Platform{platforms.Normalize(platforms.DefaultSpec())},
		Executor:       &runstep.Executor{Runsc: build.Runsc, Dir: scratch, Network: build.Network, DiskBytes: build.StepDiskBytes},
		Snapshotter:    containerdsnapshot.NewSnapshotter(name, db.Snapshotter(name), namespace, nil),
		ContentStore:   content,
		Applier:        apply.NewFileSystemApplier(content),
		Differ:         walking.NewWalkingDiff(content),
		RegistryHosts:  registryHosts(build.Mirror, transport),
		LeaseManager:   leaseutil.WithNamespace(ctdmetadata.NewLeaseManager(db), namespace),
		GarbageCollect: db.GarbageCollect,
		ParallelismSem: semaphore.NewWeighted(int64(max(4, runtime.NumCPU()))),
		MetadataStore:  records,
		MountPoolRoot:  scratch,
	})
	if err != nil {
		return nil, err
	}
	w := &cacheWorker{
		Worker: worker, tags: tagStore{ctdmetadata.NewImageStore(db), content}, pulls: pulls, mirrored: build.Mirror != nil,
		shared: shared, temporary: temporary, fresh: build.Fresh,
	}
	// Only the image source gets the tags. On the whole worker, they would exempt their layers from the budget.
	w.ImageSource.ImageStore = w.tags
	if build.LocalEngine != nil {
		if engine, err := build.LocalEngine.Client(); err == nil { // one that cannot be used has no images
			w.local = &localImages{engine, w.tags, worker.LeaseManager(), progress}
		}
	}
	return w, confineSources(worker, build.Network)
}

// openSnapshotter prefers overlayfs to copying, but stays with the choice
// that the cache was made with.
func openSnapshotter(dir, scratch string) (name string, _ snapshots.Snapshotter, err error) {
	overlayDir, nativeDir := filepath.Join(dir, overlayName), filepath.Join(dir, nativeName)
	if exists(overlayDir) || !exists(nativeDir) && overlayutils.Supported(scratch) == nil {
		snapshotter, err := overlay.NewSnapshotter(overlayDir, overlay.AsynchronousRemove)
		return overlayName, snapshotter, err
	}
	snapshotter, err := native.NewSnapshotter(nativeDir)
	return nativeName, snapshotter, err
}

// dropUnrecorded removes the directory of a layer that a killed build made and
// did not record. The next layer gets the same number, and would fail.
func dropUnrecorded(ctx context.Context, snapshotter snapshots.Snapshotter, layersDir string) error {
	cleaner, ok := snapshotter.(snapshots.Cleaner)
	if !ok {
		return nil
	}
	err := cleaner.Cleanup(ctx)
	if errdefs.IsNotFound(err) { // nothing has been recorded yet
		return os.RemoveAll(filepath.Join(layersDir, "1"))
	}
	return err
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// dropAbandoned removes the unfinished layers of killed builds. BuildKit removes a record that nothing
// retains when its last user releases it, so it is enough to get and release each.
func (w *cacheWorker) dropAbandoned(ctx context.Context) error {
	records, err := w.DiskUsage(ctx, client.DiskUsageInfo{Filter: []string{"mutable,type==regular"}})
	if err != nil {
		return err
	}
	for _, record := range records {
		ref, err := w.CacheMgr.Get(ctx, record.ID, nil, cache.NoUpdateLastUsed)
		if err != nil {
			return err
		}
		if err := ref.Release(ctx); err != nil {
			return err
		}
	}
	return nil
}

// dropUnfinished removes the layers that were begun since a time and that no later step has built on.
// Unlike dropAbandoned it includes those of COPY and ADD, which BuildKit retains from their start.
func (w *cacheWorker) dropUnfinished(ctx context.Context, since time.Time) error {
	records, err := w.DiskUsage(ctx, client.DiskUsageInfo{Filter: []string{"mutable,type==regular"}})
	var filters []string
	for _, record := range records {
		if record.CreatedAt.After(since) {
			filters = append(filters, "id=="+record.ID)
		}
	}
	if len(filters) == 0 {
		return err
	}
	return w.Prune(ctx, nil, client.PruneInfo{All: true, Filter: filters})
}

// trim removes the least used records until the rest fit in budget bytes.
func (w *cacheWorker) trim(ctx context.Context, budget int64) error {
	// With a budget of zero, BuildKit removes all that is not in use.
	return w.Prune(ctx, nil, client.PruneInfo{All: true, MaxUsedSpace: budget})
}
