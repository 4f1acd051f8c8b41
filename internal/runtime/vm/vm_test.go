//go:build linux

package vm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/erofs"
	"github.com/sandpit/sandpit/internal/runtime/runtimetest"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestMain(m *testing.M) { os.Exit(testkit.Isolate(m)) }

var shared struct {
	sync.Once
	tools *Tools
	err   error
}

func findTools(t *testing.T) *Tools {
	t.Helper()
	testkit.NeedGuests(t)
	shared.Do(func() {
		shared.tools, shared.err = FindTools(context.Background(), filepath.Join(testkit.Programs(t), "sandpit-guest"))
	})
	if shared.err != nil {
		testkit.Skip(t, shared.err.Error())
	}
	return shared.tools
}

func newRuntime(t *testing.T, dir string, network egress.Policy) *Runtime {
	t.Helper()
	rt, err := New(t.Context(), Options{Dir: dir, Tools: findTools(t), Network: network})
	testkit.Check(t, err)
	t.Cleanup(func() {
		rt.Close()
		if left, _ := os.ReadDir(dir); len(left) > 0 {
			t.Errorf("%d guests left their files", len(left))
			_, _ = Clear(dir)
		}
	})
	return rt
}

func writeDisk(t *testing.T, root string) string {
	disk := filepath.Join(t.TempDir(), "disk")
	testkit.Check(t, erofs.Write(t.Context(), disk, root))
	return disk
}

const smallMiB = 256

func TestContract(t *testing.T) {
	booted := &bootedMachines{dir: t.TempDir(), snapshots: map[string]string{}}
	guestDir := func(rt runtime.Runtime, id string) string { return filepath.Join(rt.(quick).options.Dir, id) }
	runtimetest.Run(t, runtimetest.Subject{Disk: writeDisk, GuestDir: guestDir, New: func(t *testing.T, network egress.Policy) runtime.Runtime {
		return quick{newRuntime(t, t.TempDir(), network), booted}
	}})
}

// bootedMachines has a snapshot of each kind of machine, taken before its app was started.
type bootedMachines struct {
	dir       string
	snapshots map[string]string
}

// quick boots only once for each disk, since an emulated boot takes seconds. The other tests use the real Start.
type quick struct {
	*Runtime
	booted *bootedMachines
}

func (q quick) Start(ctx context.Context, spec runtime.Spec) (runtime.Guest, error) {
	spec.Size.MemoryMiB = smallMiB
	kind := fmt.Sprint(spec.Disk, spec.App.AllCapabilities)
	if q.booted.snapshots[kind] == "" {
		g, err := q.boot(ctx, spec)
		if err != nil {
			return nil, err
		}
		dir, err := os.MkdirTemp(q.booted.dir, "")
		err = errors.Join(err, g.Snapshot(ctx, dir))
		g.Stop()
		if err != nil {
			return nil, err
		}
		q.booted.snapshots[kind] = dir
	}
	g, err := q.Restore(ctx, spec, q.booted.snapshots[kind])
	if err != nil {
		return nil, err
	}
	// Like a booted guest, it must share no file with earlier snapshots, since tests damage its own.
	if err := os.RemoveAll(filepath.Join(g.(*Guest).dir, lastDir)); err != nil {
		g.Stop()
		return nil, err
	}
	return g.(*Guest).startApp(ctx, spec.App)
}

// The engine finds these abilities by type assertion, so nothing else would show that one is missing.
var _ interface {
	runtime.Persistent
	runtime.Measurable
	runtime.Sizable
} = (*Guest)(nil)
