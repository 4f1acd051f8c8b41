//go:build linux

package gvisor

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/erofs"
	"github.com/sandpit/sandpit/internal/runtime/gvisor/runsc"
	"github.com/sandpit/sandpit/internal/runtime/runtimetest"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestMain(m *testing.M) { os.Exit(testkit.Isolate(m)) }

func newRuntime(t *testing.T, dir string, network egress.Policy) *Runtime {
	t.Helper()
	testkit.NeedGuests(t)
	programs := testkit.Programs(t)
	rt, err := New(t.Context(), Options{
		Dir:     dir,
		Runsc:   filepath.Join(programs, "sandpit-runsc"),
		Init:    filepath.Join(programs, "sandpit-guest"),
		Network: network,
	})
	testkit.Check(t, err)
	t.Cleanup(func() { testkit.Check(t, rt.Close()) })
	return rt
}

func writeDisk(t *testing.T, root string) string {
	disk := filepath.Join(t.TempDir(), "disk")
	testkit.Check(t, erofs.Write(t.Context(), disk, root))
	return disk
}

func TestContract(t *testing.T) {
	guestDir := func(rt runtime.Runtime, id string) string { return filepath.Join(guestsDir(rt.(*Runtime).dir), id) }
	runtimetest.Run(t, runtimetest.Subject{Disk: writeDisk, GuestDir: guestDir, New: func(t *testing.T, network egress.Policy) runtime.Runtime {
		// Deeper than a socket's address can hold.
		dir := filepath.Join(t.TempDir(), strings.Repeat("deep/", 30))
		t.Cleanup(func() {
			if left, _ := os.ReadDir(guestsDir(dir)); len(left) > 0 {
				t.Errorf("%d guests left their files", len(left))
			}
		})
		return newRuntime(t, dir, network)
	}})
}

const serverDirVariable = "SANDPIT_TEST_SERVER_DIR"

// orphanedGuest has another process start a guest in dir and make one request of it, and then kills that process.
func orphanedGuest(t *testing.T, dir string) (id string) {
	t.Helper()
	if dir := os.Getenv(serverDirVariable); dir != "" {
		g := runtimetest.Start(t, newRuntime(t, dir, egress.Policy{}), runtimetest.ProbeSpec(t, writeDisk, nil))
		g.State()
		g.AwaitLine(runtime.Stdout, "probe starting")
		g.Guest.(*Guest).output.finish() // waits for the line to be marked as read
		fmt.Println(g.Guest.(*Guest).ID())
		select {}
	}
	testkit.NeedGuests(t)
	server := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	server.Env = append(os.Environ(), serverDirVariable+"="+dir, "TMPDIR="+t.TempDir())
	stdout, err := server.StdoutPipe()
	testkit.Check(t, err)
	testkit.Check(t, server.Start())
	t.Cleanup(func() { _, _ = Clear(dir) })
	id, err = bufio.NewReader(stdout).ReadString('\n')
	testkit.Check(t, errors.Join(err, server.Process.Kill()))
	_ = server.Wait()
	return strings.TrimSpace(id)
}

func TestGuestOutlivesItsServer(t *testing.T) {
	dir := t.TempDir()
	id := orphanedGuest(t, dir)
	host := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }))
	defer host.Close()
	port := netip.MustParseAddrPort(host.Listener.Addr().String()).Port()

	adopted, err := newRuntime(t, dir, egress.Policy{HostPorts: []uint16{port}}).Adopt(t.Context(), id)
	testkit.Check(t, err)
	g := runtimetest.Activate(t, adopted)
	if got := g.State().Requests; got != 2 {
		t.Errorf("the guest counts %d requests, want 2", got)
	}
	if got := g.Must(http.MethodGet, fmt.Sprintf("/fetch?url=http://%s:%d", egress.HostName, port), ""); got != "hello" {
		t.Errorf("through the link that was picked up, the guest got %q", got)
	}
	g.Must(http.MethodPost, "/print?n=1&text=still+here", "")
	g.Must(http.MethodPost, "/exit?code=7", "")
	<-g.Done()
	if lines := g.Lines(); g.Exit() != (runtime.Exit{Code: 7}) || len(lines) != 1 || lines[0].Text != "still here" {
		t.Errorf("it ended with %+v after printing %v", g.Exit(), lines)
	}
}

func TestClearEndsOrphans(t *testing.T) {
	dir := t.TempDir()
	sentry, err := runsc.Find(filepath.Join(guestsDir(dir), orphanedGuest(t, dir)))
	testkit.Check(t, err)
	if ended, err := Clear(dir); ended != 1 || err != nil {
		t.Fatalf("ended %d guests: %v", ended, err)
	}
	<-sentry.Done()
	if _, err := os.Stat(dir); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the directory is still there: %v", err)
	}
}

func TestUnreadOutputIsBounded(t *testing.T) {
	g := runtimetest.Start(t, newRuntime(t, t.TempDir(), egress.Policy{}), runtimetest.ProbeSpec(t, writeDisk, nil))
	output := g.Guest.(*Guest).output

	output.mu.Lock() // as if the server were gone
	g.Must(http.MethodPost, "/print?n=3000&text="+strings.Repeat("p", 10000), "")
	info, err := output.file.Stat()
	output.mu.Unlock()
	testkit.Check(t, err)
	if used := info.Sys().(*syscall.Stat_t).Blocks * 512; used > guest.MaxBacklogBytes {
		t.Errorf("the output file takes %d bytes", used)
	}

	output.drain()
	g.Must(http.MethodPost, "/print?n=1&text=later", "")
	g.AwaitLine(runtime.Sandpit, "lines of output were dropped")
	g.AwaitLine(runtime.Stdout, "later")
}

func TestKilledGVisorIsNoExit(t *testing.T) {
	g := runtimetest.Start(t, newRuntime(t, t.TempDir(), egress.Policy{}), runtimetest.ProbeSpec(t, writeDisk, nil))
	g.Guest.(*Guest).sentry.Kill()
	<-g.Done()
	if err := g.Exit().Err; err == nil || !strings.Contains(err.Error(), "killed") {
		t.Errorf("got %v, want to hear that it was killed", err)
	}
}

func TestSnapshotsDuringTrafficRestoreAWorkingNetwork(t *testing.T) {
	rt, spec := newRuntime(t, t.TempDir(), egress.Policy{}), runtimetest.ProbeSpec(t, writeDisk, nil)
	g := runtimetest.Start(t, rt, spec)
	for range 5 {
		var downloads sync.WaitGroup
		for range 6 {
			response, err := g.Client.Get(g.URL + "/bytes?n=100000000000")
			testkit.Check(t, err)
			downloads.Go(func() { _, _ = io.Copy(io.Discard, response.Body) })
		}
		dir := t.TempDir()
		testkit.Check(t, g.Guest.(*Guest).Snapshot(t.Context(), dir))
		g.Stop()
		downloads.Wait()

		restored, err := rt.Restore(t.Context(), spec, dir)
		testkit.Check(t, err)
		g = runtimetest.Activate(t, restored)
		g.Client.Timeout = time.Minute
		for range 4 { // each connection goes to one of several queues
			g.State()
			g.Client.CloseIdleConnections()
		}
	}
}

func TestSnapshotWhileConnecting(t *testing.T) {
	rt, spec := newRuntime(t, t.TempDir(), egress.Policy{}), runtimetest.ProbeSpec(t, writeDisk, nil)
	// It is never activated, so its gateway leaves the probe's connection unanswered.
	g, err := rt.Start(t.Context(), spec)
	testkit.Check(t, err)
	defer g.Stop()
	app := testkit.App{T: t, URL: "http://guest", Client: &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return g.Dial(ctx, 8080) },
	}}}
	testkit.Eventually(t, "the probe listens", func() bool {
		activity, _ := g.Activity(t.Context())
		return len(activity.Ports) > 0
	})
	var waiting sync.WaitGroup
	defer waiting.Wait()
	for range 4 {
		waiting.Go(func() { _, _ = app.Client.Get(app.URL + "/fetch?url=http://" + egress.HostName) })
	}
	const synSent = " 02 "
	testkit.Eventually(t, "it is connecting", func() bool {
		return strings.Count(app.Must(http.MethodGet, "/file?path=/proc/net/tcp", ""), synSent) == 4
	})
	app.Must(http.MethodGet, "/kept?to=127.0.0.1:8080", "")

	dir := t.TempDir()
	testkit.Check(t, g.(*Guest).Snapshot(t.Context(), dir))
	g.Stop()
	restored, err := rt.Restore(t.Context(), spec, dir)
	testkit.Check(t, err)
	runtimetest.Activate(t, restored).Must(http.MethodGet, "/kept?to=127.0.0.1:8080", "")
}

// The engine finds these abilities by type assertion, so nothing else would show that one is missing.
var _ interface {
	runtime.Persistent
	runtime.Measurable
	runtime.Sizable
} = (*Guest)(nil)
