//go:build linux

package gvisor

import (
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/runtime/runtimetest"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestGVisorIsConfined(t *testing.T) {
	g := runtimetest.Start(t, newRuntime(t, t.TempDir(), egress.Policy{}), runtimetest.ProbeSpec(t, writeDisk, nil)).Guest.(*Guest)
	identity, err := os.ReadFile(filepath.Join(g.dir, "process"))
	testkit.Check(t, err)
	proc := "/proc/" + strings.Fields(string(identity))[0]

	threads, _ := filepath.Glob(proc + "/task/*/status")
	for _, path := range threads {
		status, err := os.ReadFile(path)
		for _, want := range []string{"CapPrm:\t0000000000000000", "CapAmb:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"} {
			if err == nil && !strings.Contains(string(status), want) {
				t.Errorf("%s lacks %q", path, want)
			}
		}
	}
	var files []string
	testkit.Check(t, fs.WalkDir(os.DirFS(proc+"/root"), ".", func(path string, _ fs.DirEntry, err error) error {
		files = append(files, path)
		return err
	}))
	mounts, err := os.ReadFile(proc + "/mounts")
	testkit.Check(t, err)
	if len(threads) < 2 || !slices.Equal(files, []string{".", "proc", "proc/self", "proc/self/maps"}) || !strings.HasPrefix(string(mounts), "empty / tmpfs ro,") || strings.Count(string(mounts), "\n") != 1 {
		t.Errorf("its %d threads see the files %v, in the mounts\n%s", len(threads), files, mounts)
	}
	if used := g.MemoryBytes(); used < 4<<20 || used > 1<<30 {
		t.Errorf("it is said to hold %d bytes", used)
	}
}

func TestStandbyCutsWhatARestoreWould(t *testing.T) {
	host := httptest.NewServer(http.NotFoundHandler())
	defer host.Close()
	port := netip.MustParseAddrPort(host.Listener.Addr().String()).Port()
	g := runtimetest.Start(t, newRuntime(t, t.TempDir(), egress.Policy{HostPorts: []uint16{port}}), runtimetest.ProbeSpec(t, writeDisk, nil))
	outward, inward := fmt.Sprintf("/kept?to=%s:%d", egress.HostName, port), "/kept?to=127.0.0.1:8080"
	g.Must(http.MethodGet, inward, "")
	g.Must(http.MethodGet, outward, "")
	dialled, err := g.Dial(t.Context(), 8080)
	testkit.Check(t, err)
	defer dialled.Close()

	guest := g.Guest.(*Guest)
	for _, standby := range []bool{false, true} {
		testkit.Check(t, guest.Snapshot(t.Context(), t.TempDir()))
		if standby {
			testkit.Check(t, guest.Standby(t.Context()))
		}
		testkit.Check(t, guest.Continue(t.Context()))
		g.Client.CloseIdleConnections()
		if response, reply := g.Do(http.MethodGet, outward, ""); (response.StatusCode == http.StatusOK) == standby {
			t.Errorf("standby %t: the outward connection gave %s %s", standby, response.Status, reply)
		}
	}
	if _, err := dialled.Read(make([]byte, 1)); err == nil {
		t.Error("the inward connection was not cut")
	}
	g.Must(http.MethodGet, inward, "")
	g.Must(http.MethodGet, fmt.Sprintf("/fetch?url=http://%s:%d", egress.HostName, port), "")
}
