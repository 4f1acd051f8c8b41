package worker

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/bundle"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/node"
	"github.com/sandpit/sandpit/internal/state/seal"
	"github.com/sandpit/sandpit/internal/state/store"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	// A version keeps its spares for keepLatest after its last launch if it is the last of its image to be launched here,
	// and otherwise for keepOthers. It is unloaded then too, unless a MicroVM has it. The cache still has its files.
	keepLatest, keepOthers = time.Hour, time.Minute
	tidyInterval           = 10 * time.Second
	fetchTimeout           = time.Hour
)

// storedVersion lets the next process adopt a version's MicroVMs. Its JSON is a stored format.
type storedVersion struct {
	// Dir names its files in the snapshot store.
	Dir string `json:"dir"`
	// Sealed is a [protocol.ImageVersion].
	Sealed []byte `json:"sealed"`
}

// versions are those that the engine has loaded. It is safe for concurrent use.
type versions struct {
	node  *node.Node
	cache *bundle.Cache
	table store.Table[storedVersion]
	key   seal.Key
	log   *slog.Logger

	mu       sync.Mutex
	byBundle map[string]*version
	latest   map[string]*version // by ARN
}

type version struct {
	// ready is closed once loaded or err is set.
	ready  chan struct{}
	loaded *engine.Version
	err    error

	users      int
	launchedAt time.Time
}

func openVersions(n *node.Node, cache *bundle.Cache, table store.Table[storedVersion], key seal.Key, log *slog.Logger) (*versions, error) {
	vs := &versions{node: n, cache: cache, table: table, key: key, log: log, byBundle: map[string]*version{}, latest: map[string]*version{}}
	stored, err := table.All()
	for _, s := range slices.Backward(stored) {
		var whole protocol.ImageVersion
		v := &version{ready: make(chan struct{}), launchedAt: time.Now()}
		close(v.ready)
		if v.err = openJSON(key, s.Sealed, "version", &whole); v.err == nil {
			if vs.byBundle[whole.Image.Bundle.ID] != nil || !n.Snapshots.Version(s.Dir).Exists() { // the last process was removing or fetching it
				vs.remove(s.Dir)
				continue
			}
			v.loaded, v.err = vs.load(whole, s.Dir)
		}
		if v.err != nil {
			log.Warn("a version could not be loaded, so its MicroVMs cannot run", "error", v.err)
		} else {
			vs.byBundle[whole.Image.Bundle.ID] = v
		}
	}
	return vs, err
}

func (vs *versions) load(whole protocol.ImageVersion, dir string) (*engine.Version, error) {
	image := whole.Whole()
	image.Files = vs.node.Snapshots.Version(dir)
	image, err := vs.node.Builder.Prepare(catalog.BuildResult{Image: image})
	if err != nil {
		return nil, err
	}
	return vs.node.Engine.Load(image, func() {
		if !vs.node.Engine.IsClosed() { // which retires every version, although the next process needs them
			vs.remove(dir)
		}
	})
}

func (vs *versions) remove(dir string) {
	err := vs.node.Snapshots.Version(dir).Remove()
	if err == nil {
		err = vs.table.Delete(dir)
	}
	if err != nil {
		vs.log.Warn("the files of an unused version could not be removed", "error", err)
	}
}

// fetch returns a version, which stays loaded until release is called. With forLaunch, it keeps spares for a while.
func (vs *versions) fetch(ctx context.Context, whole protocol.ImageVersion, forLaunch bool) (*engine.Version, error) {
	id := whole.Image.Bundle.ID
	vs.mu.Lock()
	v := vs.byBundle[id]
	if v == nil {
		v = &version{ready: make(chan struct{}), launchedAt: time.Now()}
		vs.byBundle[id] = v
		go vs.download(v, whole) // it goes on for the next caller, if this one leaves
	}
	v.users++
	vs.mu.Unlock()

	select {
	case <-v.ready:
	case <-ctx.Done():
	}
	vs.mu.Lock()
	defer vs.mu.Unlock()
	if ctx.Err() != nil || v.err != nil {
		v.users--
		return nil, cmp.Or(context.Cause(ctx), v.err)
	}
	if forLaunch && !v.loaded.Copied { // saves are many, and each is seldom launched
		v.launchedAt, vs.latest[v.loaded.ARN] = time.Now(), v
		v.loaded.KeepSpares(true)
	}
	return v.loaded, nil
}

func (vs *versions) download(v *version, whole protocol.ImageVersion) {
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	id, dir := whole.Image.Bundle.ID, rand.Text()
	plain, _ := json.Marshal(whole) // a plain struct
	// The record comes first, so that a crash leaves no files that nothing names.
	err := vs.table.Put(dir, storedVersion{dir, vs.key.Seal(plain, "version")})
	if err == nil {
		err = vs.cache.FetchImage(ctx, id, vs.node.Snapshots.Version(dir).Dir, vs.node.Portable().ProgramsDir())
	}
	var loaded *engine.Version
	if err == nil {
		loaded, err = vs.load(whole, dir)
	}
	if err != nil {
		vs.remove(dir)
	}
	vs.mu.Lock()
	defer vs.mu.Unlock()
	if v.loaded, v.err = loaded, err; err != nil {
		delete(vs.byBundle, id)
	}
	close(v.ready)
}

// hold is fetch for an adopted MicroVM, whose version must be here already.
func (vs *versions) hold(id string) (*engine.Version, error) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	v := vs.byBundle[id]
	if v == nil {
		return nil, fmt.Errorf("the worker does not have the version in the bundle %s", id)
	}
	v.users++
	return v.loaded, nil
}

func (vs *versions) release(id string) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	vs.byBundle[id].users--
}

func (vs *versions) snapshotDirs() (dirs []string) {
	stored, _ := vs.table.All() // it has just been read
	for _, s := range stored {
		dirs = append(dirs, vs.node.Snapshots.Version(s.Dir).Snapshot().Dir)
	}
	return dirs
}

// warm is [protocol.Load.Warm]. Those that were launched last come first.
func (vs *versions) warm() (keys []uint32) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	loaded := slices.DeleteFunc(slices.Collect(maps.Values(vs.byBundle)), func(v *version) bool { return v.err != nil || v.loaded == nil })
	slices.SortFunc(loaded, func(a, b *version) int { return b.launchedAt.Compare(a.launchedAt) })
	for _, v := range loaded[:min(len(loaded), protocol.MaxWarm)] {
		keys = append(keys, protocol.WarmKey(v.loaded.Bundle.ID))
	}
	return keys
}

func (vs *versions) keepTidy(ctx context.Context, gateways *link) {
	for bounded.Sleep(ctx, tidyInterval) {
		if names := vs.idle(); len(names) > 0 {
			deleted, _ := call(ctx, gateways, protocol.FindDeleted, names) // they go in time anyway
			vs.expire(deleted)
		}
		for _, unused := range vs.takeUnused() {
			unused.Retire()
		}
		vs.cache.Trim()
	}
}

// idle names some of the versions that no MicroVM has. It leaves out the newest, which a gateway may not have stored yet.
func (vs *versions) idle() (names []protocol.VersionName) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	for id, v := range vs.byBundle {
		if v.loaded != nil && v.users == 0 && time.Since(v.launchedAt) > tidyInterval && len(names) < protocol.MaxWarm {
			names = append(names, protocol.VersionName{ImageARN: v.loaded.ARN, Version: v.loaded.Version, Bundle: id})
		}
	}
	return names
}

// expire treats versions as if their last launch had been long ago.
func (vs *versions) expire(names []protocol.VersionName) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	for _, name := range names {
		if v := vs.byBundle[name.Bundle]; v != nil {
			v.launchedAt = time.Time{}
		}
	}
}

func (vs *versions) takeUnused() (unused []*engine.Version) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	for id, v := range vs.byBundle {
		idle := time.Since(v.launchedAt)
		if v.loaded == nil || idle < keepOthers || vs.latest[v.loaded.ARN] == v && idle < keepLatest {
			continue
		}
		v.loaded.KeepSpares(false)
		if vs.latest[v.loaded.ARN] == v {
			delete(vs.latest, v.loaded.ARN)
		}
		if v.users == 0 {
			delete(vs.byBundle, id)
			unused = append(unused, v.loaded)
		}
	}
	return unused
}
