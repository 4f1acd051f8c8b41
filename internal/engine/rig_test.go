package engine_test

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/fake"
	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/testkit"
)

// rig is an engine over fake guests. It must be made inside synctest.Test,
// whose clock moves only when everything waits, and which fails on a leaked goroutine.
type rig struct {
	*engine.Engine
	t       *testing.T
	runtime *fake.Runtime
	options engine.Options

	mu     sync.Mutex
	hooks  []string // those that MicroVMs got, in order
	events []engine.Event
	unused int // versions that have been let go
}

func newRig(t *testing.T, rt *fake.Runtime, spares int, adjust ...func(*engine.Options)) *rig {
	r := &rig{t: t, runtime: rt}
	answer := rt.Answer
	rt.Answer = func(ctx context.Context, g *fake.Guest, name string) int {
		if name != "ready" && name != "validate" {
			r.locked(func() { r.hooks = append(r.hooks, name) })
		}
		if answer == nil {
			return 200
		}
		return answer(ctx, g, name)
	}
	dir := t.TempDir()
	r.options = engine.Options{
		Runtime: rt, Spares: spares, Snapshots: &snapshot.Store{Dir: dir, Home: state.Home(t.TempDir())},
		OpenEndpoint: func(*engine.MicroVM) (string, error) { return "endpoint", nil },
		Observe:      func(_ *engine.MicroVM, e engine.Event) { r.locked(func() { r.events = append(r.events, e) }) },
		Metadata:     func(*engine.MicroVM) http.Handler { return nil },
		Egress:       func(engine.Image, *engine.MicroVM) rules.Grant { return rules.Grant{} },
		Print:        func(*engine.MicroVM, runtime.Line) {},
	}
	for _, change := range adjust {
		change(&r.options)
	}
	r.Engine = engine.New(r.options)
	t.Cleanup(func() {
		r.Close(context.Background())
		if files, _ := os.ReadDir(filepath.Join(dir, snapshot.SuspendedDir)); len(rt.Alive()) > 0 || len(files) > 0 {
			t.Errorf("%d guests and %d snapshots were left", len(rt.Alive()), len(files))
		}
	})
	return r
}

func (r *rig) locked(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

func imageWith(hooks ...engine.HookName) engine.Image {
	image := engine.Image{App: guest.App{Args: []string{"app"}}, MemoryMiB: 2048, Hooks: engine.Hooks{Port: 8080, Timeouts: map[engine.HookName]time.Duration{}}}
	for _, name := range hooks {
		image.Hooks.Timeouts[name] = 0
	}
	return image
}

var allHooks = imageWith(engine.HookReady, engine.HookRun, engine.HookSuspend, engine.HookResume, engine.HookTerminate)

func (r *rig) build(image engine.Image) (_ engine.Image, err error) {
	image.Files = r.options.Snapshots.ImageAt(r.t.TempDir())
	image.MidStartup, err = r.TakeSnapshot(r.t.Context(), image, func(runtime.Line) {})
	return image, err
}

func (r *rig) load(image engine.Image) *engine.Version {
	r.t.Helper()
	image, err := r.build(image)
	testkit.Check(r.t, err)
	version, err := r.LoadWarm(r.t.Context(), image, func() { r.locked(func() { r.unused++ }) })
	testkit.Check(r.t, err)
	return version
}

func (r *rig) run(version *engine.Version, launch engine.Launch) *engine.MicroVM {
	r.t.Helper()
	vm, err := r.Launch(version, launch)
	testkit.Check(r.t, err)
	return vm
}

// after lets time pass, and checks the state that the MicroVM is then in.
func (r *rig) after(d time.Duration, vm *engine.MicroVM, want engine.State) {
	r.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	if got := vm.Status(); got.State != want {
		r.t.Fatalf("%s after its launch it is %+v, want %s", time.Since(vm.StartedAt), got, want)
	}
}

func (r *rig) wantHooks(want ...string) {
	r.t.Helper()
	r.locked(func() {
		if !slices.Equal(r.hooks, want) {
			r.t.Errorf("got the hooks %v, want %v", r.hooks, want)
		}
	})
}

func (r *rig) wantReason(vm *engine.MicroVM, want string) {
	r.t.Helper()
	<-vm.Done()
	if got := vm.Status().Reason; got != want {
		r.t.Errorf("the reason is %q, want %q", got, want)
	}
}

// hangOn never answers one hook.
func hangOn(hook string) func(context.Context, *fake.Guest, string) int {
	return func(ctx context.Context, _ *fake.Guest, name string) int {
		if name == hook {
			<-ctx.Done()
		}
		return 200
	}
}
