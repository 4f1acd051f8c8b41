package engine_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/fake"
)

// sharingRuntime has snapshots that each hold a GiB of memory, in a file of their own.
type sharingRuntime struct {
	*fake.Runtime
	files map[string]runtime.FileID
	inUse runtime.SharedPages
}

func (s sharingRuntime) Footprint(dir string) (runtime.Footprint, error) {
	if _, known := s.files[dir]; !known {
		s.files[dir] = runtime.FileID{Inode: uint64(len(s.files))}
	}
	return runtime.Footprint{Shared: runtime.SharedPages{s.files[dir]: 1 << 30}}, nil
}

func (s sharingRuntime) SharedPages() runtime.SharedPages {
	all := runtime.SharedPages{}
	all.Add(s.inUse)
	return all
}

func TestAdmissionCountsSharedMemoryOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := sharingRuntime{&fake.Runtime{Delay: time.Second}, map[string]runtime.FileID{}, runtime.SharedPages{}}
		r := newRig(t, rt.Runtime, 0, func(o *engine.Options) { o.Runtime, o.FreeMemory = rt, func() int64 { return 1536 << 20 } })
		first, second := r.load(allHooks), r.load(allHooks)
		wantRefused := func(version *engine.Version, why string) {
			t.Helper()
			if _, err := r.Launch(version, engine.Launch{}); !errors.Is(err, engine.ErrCapacity) {
				t.Errorf("%s gave %v", why, err)
			}
		}
		r.run(first, engine.Launch{})
		wantRefused(second, "another GiB, while the first is on its way,")
		for range 15 { // with 32 MiB for each kernel, that leaves just the GiB
			r.run(first, engine.Launch{})
		}
		wantRefused(first, "a clone with no room to write to its memory")

		rt.inUse[rt.files[first.Files.Snapshot().Dir]] = 1 << 30
		time.Sleep(time.Minute)
		wantRefused(second, "another GiB, while the first is in use,")
		r.after(time.Minute, r.run(first, engine.Launch{}), engine.Running)
	})
}
