package engine

import (
	"context"
	"fmt"
	"sync"

	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

// Version is an image and its snapshot, ready to launch.
type Version struct {
	Image
	engine *Engine
	unused func()
	// unavailable is set on the placeholder for a version that could not be loaded, and says why.
	unavailable error

	pool     *pool
	stopPool context.CancelFunc

	mu      sync.Mutex
	retired bool
	users   int // its MicroVMs, and its pool
}

// Load makes a snapshot launchable, with no spares yet. Unless it fails,
// unused is called once the version is retired and nothing needs its files.
func (e *Engine) Load(image Image, unused func()) (*Version, error) {
	v := e.newVersion(image, unused)
	return v, e.add(v)
}

// LoadWarm is Load for a version that keeps spares. It restores the first, and
// so finds out whether the snapshot works.
func (e *Engine) LoadWarm(ctx context.Context, image Image, unused func()) (*Version, error) {
	v := e.newVersion(image, unused)
	v.KeepSpares(true)
	if e.HasSnapshots() {
		if _, err := v.pool.add(ctx, v.footprint().OwnBytes); err != nil {
			return nil, fmt.Errorf("restoring the snapshot: %w", err)
		}
	}
	return v, e.add(v)
}

func (e *Engine) newVersion(image Image, unused func()) *Version {
	v := &Version{Image: image, engine: e, unused: unused, users: 1}
	v.pool = newPool(v)
	return v
}

func (e *Engine) add(v *Version) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.IsClosed() {
		v.pool.shrinkTo(0)
		return ErrClosed
	}
	e.versions[v] = struct{}{}
	var ctx context.Context
	ctx, v.stopPool = context.WithCancel(context.Background())
	e.tasks.Go(func() {
		v.pool.maintain(ctx)
		v.release()
	})
	return nil
}

// KeepSpares turns the version's spares on or off. It does not wait.
func (v *Version) KeepSpares(keep bool) {
	v.pool.enabled.Store(keep && v.engine.HasSnapshots())
	bounded.Signal(v.pool.resize)
}

// Retire refuses further launches. MicroVMs of the version keep running.
func (v *Version) Retire() {
	v.mu.Lock()
	v.retired = true
	v.mu.Unlock()
	v.stopPool()

	v.engine.mu.Lock()
	defer v.engine.mu.Unlock()
	delete(v.engine.versions, v)
}

// hold counts users. A retired version refuses a launch, but not a fork or an adopted MicroVM.
func (v *Version) hold(users int, isLaunch bool) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.retired && isLaunch {
		return ErrRetired
	}
	v.users += users
	return nil
}

func (v *Version) release() {
	v.mu.Lock()
	v.users--
	last := v.users == 0
	v.mu.Unlock()
	if last {
		v.unused()
	}
}

// footprint can change, as the runtime learns what its guests write to.
func (v *Version) footprint() runtime.Footprint { return v.engine.footprint(v.Files.Snapshot()) }

// newGuest returns a guest that nothing has used.
func (v *Version) newGuest(ctx context.Context) (runtime.Guest, error) {
	if v.engine.HasSnapshots() {
		return v.engine.restore(ctx, v.spec(), v.Files.Snapshot())
	}
	ctx, cancel := context.WithTimeout(ctx, snapshotTimeout)
	defer cancel()
	return v.engine.options.Runtime.Start(ctx, v.spec())
}
