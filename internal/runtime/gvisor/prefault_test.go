//go:build linux

package gvisor

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/runtime/runtimetest"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestSpareHasItsPagesMapped(t *testing.T) {
	const usedMiB, sparseMiB = 8, 200
	rt, snapshot := newRuntime(t, t.TempDir(), egress.Policy{}), t.TempDir()
	spec := runtimetest.HogSpec(t, writeDisk, 1024)
	original := runtimetest.Start(t, rt, spec)
	for _, path := range []string{fmt.Sprint("/memory/", usedMiB), fmt.Sprint("/sparse/", sparseMiB), "/private-mapping"} {
		original.Must(http.MethodGet, path, "")
	}
	testkit.Check(t, original.Guest.(*Guest).Snapshot(t.Context(), snapshot))

	spare := testkit.Must(rt.Restore(t.Context(), spec, snapshot))(t).(*Guest)
	t.Cleanup(spare.Stop)
	testkit.Check(t, spare.sentry.Pause(t.Context()))
	mapped, held := mappedBelow(spare.sentry.Path("")), spare.MemoryBytes()
	// Each call stops when its time is up, and finds done what earlier ones did.
	testkit.Eventually(t, "the app's memory is mapped", func() bool {
		testkit.Check(t, spare.sentry.Prefault(t.Context()))
		return mappedBelow(spare.sentry.Path(""))-mapped >= usedMiB<<20
	})
	if grown := spare.MemoryBytes() - held; grown > sparseMiB<<20/4 {
		t.Errorf("it has grown by %d MiB, so pages that the app never touched were given memory", grown>>20)
	}

	testkit.Check(t, spare.sentry.Resume(t.Context()))
	if got := runtimetest.Activate(t, spare).Must(http.MethodGet, "/private-mapping", ""); got != "mapping new, file old" {
		t.Errorf("after a write to a private mapping: %s", got)
	}
}

// mappedBelow adds up the guest memory in the page tables of the descendants of the process at proc.
func mappedBelow(proc string) (bytes int64) {
	lists, _ := filepath.Glob(filepath.Join(proc, "task/*/children"))
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for pid := range strings.FieldsSeq(string(children)) {
			status, _ := os.ReadFile("/proc/" + pid + "/status")
			_, line, _ := strings.Cut(string(status), "VmRSS:")
			var kib int64
			_, _ = fmt.Sscan(line, &kib)
			bytes += kib<<10 + mappedBelow("/proc/"+pid)
		}
	}
	return bytes
}
