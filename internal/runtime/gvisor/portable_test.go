//go:build linux

package gvisor

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/runtimetest"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestAHiddenFeatureStaysHiddenAfterARestore(t *testing.T) {
	const hidden, shown = "avx2", "sse2"
	plain, programs := newRuntime(t, t.TempDir(), egress.Policy{}), testkit.Programs(t)
	all := plain.CPUFeatures()
	if !slices.Contains(all, hidden) {
		t.Skip("this processor has no " + hidden)
	}
	options := Options{Dir: t.TempDir(), Runsc: filepath.Join(programs, "sandpit-runsc"), Init: filepath.Join(programs, "sandpit-guest")}
	options.CPUFeatures = []string{"avx9"}
	_, err := New(t.Context(), options)
	testkit.Contains(t, fmt.Sprint(err), `no feature "avx9"`)

	options.CPUFeatures = slices.DeleteFunc(slices.Clone(all[1:]), func(name string) bool { return name == hidden })
	limited := testkit.Must(New(t.Context(), options))(t)
	t.Cleanup(func() { testkit.Check(t, limited.Close()) })
	if got := limited.CPUFeatures(); !slices.Equal(got[1:], options.CPUFeatures) {
		t.Errorf("the runtime reports %s", got)
	}
	check := func(g *runtimetest.Running, wantHidden bool) {
		t.Helper()
		flags := strings.Fields(g.Must(http.MethodGet, "/file?path=/proc/cpuinfo", ""))
		if slices.Contains(flags, hidden) == wantHidden || !slices.Contains(flags, shown) {
			t.Errorf("the guest sees %s", flags)
		}
	}
	spec, snapshot := runtimetest.ProbeSpec(t, writeDisk, nil), t.TempDir()
	check(runtimetest.Start(t, plain, spec), false)
	g := runtimetest.Start(t, limited, spec)
	check(g, true)
	startID := g.State().StartID
	testkit.Check(t, g.Guest.(runtime.Savable).Snapshot(t.Context(), snapshot))
	g.Stop()

	if id := testkit.Must(limited.ProgramsOf(snapshot))(t); id != limited.programs.id {
		t.Errorf("the snapshot needs the programs %q", id)
	}
	for _, rt := range []*Runtime{limited, plain} {
		restored := runtimetest.Activate(t, testkit.Must(rt.Restore(t.Context(), spec, snapshot))(t))
		check(restored, true)
		if restored.State().StartID != startID {
			t.Error("the app started again")
		}
	}
}
