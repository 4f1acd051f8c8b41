//go:build linux

package gvisor

import (
	"errors"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/host/cgroup"
	"github.com/sandpit/sandpit/internal/runtime/host/guestdir"
	"github.com/sandpit/sandpit/internal/runtime/runtimetest"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestFullDiskEndsOnlyTheWriter(t *testing.T) {
	runtimetest.RunFullDisk(t, writeDisk, func(dir string) runtime.Adopter { return newRuntime(t, dir, egress.Policy{}) })
}

func TestGreedyGuestHarmsOnlyItself(t *testing.T) {
	rt := newRuntime(t, t.TempDir(), egress.Policy{})
	var err error
	if rt.cgroups, err = cgroup.Open(); err != nil {
		testkit.Skip(t, "limits need cgroups: "+err.Error())
	}
	spec := runtimetest.HogSpec(t, writeDisk, 256)
	neighbour := runtimetest.Start(t, rt, spec)

	for resource, want := range map[string]string{"disk": "no space left", "tasks": "temporarily unavailable"} {
		t.Run(resource, func(t *testing.T) {
			g := runtimetest.Start(t, rt, spec)
			if got := g.Must(http.MethodGet, "/task-limit/30", ""); got != "2048 operation not permitted" {
				t.Errorf("its limit on tasks, and the raising of it: %s", got)
			}
			if got := g.Must(http.MethodGet, "/"+resource+"/3000", ""); !strings.Contains(got, want) {
				t.Errorf("%s, want %q", got, want)
			}
			if got := neighbour.Must(http.MethodGet, "/"+resource+"/40", ""); got != "got all" {
				t.Errorf("the neighbour %s", got)
			}
		})
	}

	t.Run("the machine's memory", func(t *testing.T) {
		large := spec
		large.Size.MemoryMiB = 2048
		g := runtimetest.Start(t, rt, large)
		go rt.oomKiller.Run(t.Context(), func() int64 { return -1 })
		if got := g.Must(http.MethodGet, "/memory/100", ""); got != "got all" {
			t.Errorf("while it is small it %s", got)
		}
		if response, err := g.Client.Get(g.URL + "/memory/1900"); err == nil {
			response.Body.Close()
		}
		<-g.Done()
		if !strings.Contains(g.Exit().Exceeded, "the machine ran out of memory") {
			t.Errorf("it ended with %+v", g.Exit())
		}
		neighbour.Must(http.MethodGet, "/memory/1", "")
	})

	t.Run("memory", func(t *testing.T) {
		g := runtimetest.Start(t, rt, spec)
		group := cgroup.Load(guestdir.CgroupRecord(g.Guest.(*Guest).dir))
		if response, err := g.Client.Get(g.URL + "/memory/2000"); err == nil {
			response.Body.Close()
			t.Fatalf("it took 2,000 MiB: %s", response.Status)
		}
		<-g.Done()
		if exit := g.Exit(); !strings.Contains(exit.Exceeded, "256 MiB") {
			t.Errorf("it ended with %+v", exit)
		}
		if got := neighbour.Must(http.MethodGet, "/memory/240", ""); got != "got all" {
			t.Errorf("the neighbour %s", got)
		}
		g.Stop()
		for _, dir := range group.Dirs {
			if _, err := os.Stat(dir); !errors.Is(err, os.ErrNotExist) {
				t.Errorf("its cgroup %s is left: %v", dir, err)
			}
		}
	})
}
