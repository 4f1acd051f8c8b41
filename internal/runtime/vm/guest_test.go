//go:build linux

package vm

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/runtimetest"
	"github.com/sandpit/sandpit/internal/testkit"
)

// kernelSpec is that of the app in testdata.
func kernelSpec(t *testing.T) runtime.Spec {
	root := t.TempDir()
	testkit.GoBuild(t, testkit.Module+"/internal/runtime/vm/testdata/app", filepath.Join(root, "app"))
	return runtime.Spec{Disk: writeDisk(t, root), App: guest.App{Args: []string{"/app"}}, Size: runtime.Size{MemoryMiB: smallMiB, CPUs: 1, DiskGiB: 1}}
}

func TestAllCapabilitiesOpenTheKernel(t *testing.T) {
	rt, spec := newRuntime(t, t.TempDir(), egress.Policy{}), kernelSpec(t)
	spec.App.AllCapabilities = true
	g := runtimetest.Start(t, rt, spec)
	for _, feat := range []string{"/mount", "/network-namespace", "/user-namespace", "/sysctl", "/fuse"} {
		g.Must(http.MethodPost, feat, "")
	}
}

// Boots are slow, so these share one snapshot.
func TestOrdinaryGuests(t *testing.T) {
	if checkForParent(t) {
		return
	}
	dir, snapshot := t.TempDir(), t.TempDir()
	rt, spec := newRuntime(t, dir, egress.Policy{}), kernelSpec(t)
	parent := runtimetest.Start(t, rt, spec)
	parent.Must(http.MethodPost, "/run", "") // so that its generator is in use
	testkit.Check(t, parent.Guest.(*Guest).Snapshot(t.Context(), snapshot))
	parent.Stop()
	clone := func(t *testing.T) (*runtimetest.Running, *Guest) {
		g, err := rt.Restore(t.Context(), spec, snapshot)
		testkit.Check(t, err)
		return runtimetest.Activate(t, g), g.(*Guest)
	}

	t.Run("TwentyClonesDifferAndKnowTheTime", func(t *testing.T) {
		seen := map[string]bool{}
		for range 20 {
			began := time.Now()
			g, _ := clone(t)
			random, clock, _ := strings.Cut(g.Must(http.MethodPost, "/run", ""), " ")
			g.Stop()
			seen[random] = true
			if nanoseconds, _ := strconv.ParseInt(clock, 10, 64); time.Unix(0, nanoseconds).Before(began) {
				t.Errorf("a clone made at %v says that it is %v", began, time.Unix(0, nanoseconds))
			}
		}
		if len(seen) != 20 {
			t.Errorf("twenty clones read %d different values", len(seen))
		}
	})
	t.Run("KernelIsClosedAndLimitsHold", func(t *testing.T) {
		g, _ := clone(t)
		for feat, want := range map[string]string{"/mount": "not permitted", "/network-namespace": "not permitted", "/user-namespace": "no space", "/sysctl": "read-only"} {
			if _, reply := g.Do(http.MethodPost, feat, ""); !strings.Contains(reply, want) {
				t.Errorf("%s gave %q, want %q", feat, reply, want)
			}
		}
		if _, reply := g.Do(http.MethodPost, "/fill-disk", ""); !strings.Contains(reply, "no space") {
			t.Errorf("a file larger than the disk gave %q", reply)
		}
		g.Must(http.MethodPost, "/fill-memory", "")
		<-g.Done()
		if !strings.Contains(g.Exit().Exceeded, "ran out of memory") {
			t.Errorf("it ended with %+v", g.Exit())
		}
	})
	t.Run("MonitorIsConfined", func(t *testing.T) {
		_, g := clone(t)
		status, err := os.ReadFile(g.machine.Path("status"))
		testkit.Check(t, err)
		for _, want := range []string{"Seccomp:\t2", "NoNewPrivs:\t1", "CapEff:\t0000000000000000", "CapPrm:\t0000000000000000"} {
			if !strings.Contains(string(status), want) {
				t.Errorf("no %q in:\n%s", want, status)
			}
		}
		for path, shown := range map[string]bool{"/usr": true, "/etc/passwd": false, spec.Disk: false, dir: false} {
			if _, err := os.Stat(g.machine.Path("root") + path); (err == nil) != shown {
				t.Errorf("%s, as QEMU sees it: %v", path, err)
			}
		}
		jailer, err := rt.options.Tools.init.Stat()
		testkit.Check(t, err)
		descriptors, err := os.ReadDir(g.machine.Path("fd"))
		testkit.Check(t, err)
		for _, fd := range descriptors {
			if held, err := os.Stat(g.machine.Path("fd/" + fd.Name())); err == nil && os.SameFile(held, jailer) {
				t.Errorf("QEMU holds the program that confines it, as descriptor %s", fd.Name())
			}
		}
	})
	t.Run("MonitorCannotChangeWhatIsShared", func(t *testing.T) {
		if os.Geteuid() == 0 {
			_ = os.Chown(filepath.Join(snapshot, memoryFile), 65534, 65534) // as an older sandpit left it, where it could
		}
		checkSharedFiles(t, rt, spec.Disk, snapshot)
		_, g := clone(t)
		later := t.TempDir() // which has memory in its layers
		testkit.Check(t, g.Snapshot(t.Context(), later))
		checkSharedFiles(t, rt, spec.Disk, later)
		checkSharedFilesWithoutRoot(t, spec.Disk, later)
	})
	for name, test := range layeredCases {
		t.Run(name, func(t *testing.T) { test(t, family{rt, spec, snapshot}) })
	}
	t.Run("GuestLeftInASnapshotIsAdopted", func(t *testing.T) {
		_, first := clone(t)
		testkit.Check(t, first.Snapshot(t.Context(), t.TempDir()))
		first.Detach()
		adopted, err := rt.Adopt(t.Context(), first.ID())
		testkit.Check(t, err)
		g := runtimetest.Activate(t, adopted)
		_, _ = g.Client.Get(g.URL + "/exit") //nolint:bodyclose // it gets no reply
		<-g.Done()
		if g.Exit() != (runtime.Exit{Code: 7}) {
			t.Errorf("it ended with %+v", g.Exit())
		}
		g.AwaitLine(runtime.Stdout, "goodbye")
	})
	t.Run("ExitIsSeenAfterTheOutputConnectionBreaks", func(t *testing.T) {
		g, machine := clone(t)
		testkit.Check(t, machine.thaw(t.Context(), true)) // on which the init hangs up
		_, _ = g.Client.Get(g.URL + "/exit")              //nolint:bodyclose // it gets no reply
		if exit := awaitExit(t, machine); exit != (runtime.Exit{Code: 7}) {
			t.Errorf("it ended with %+v", exit)
		}
		g.AwaitLine(runtime.Stdout, "goodbye")
	})
	t.Run("GuestOutOfReachIsEnded", func(t *testing.T) {
		_, g := clone(t)
		g.gateway.Close()
		if exit := awaitExit(t, g); !strings.Contains(fmt.Sprint(exit.Err), "stopped answering") {
			t.Errorf("it ended with %+v", exit)
		}
	})
	t.Run("KilledMachineIsLost", func(t *testing.T) {
		_, g := clone(t)
		g.Detach()
		g.machine.Kill()
		if _, err := rt.Adopt(t.Context(), g.ID()); !errors.Is(err, runtime.ErrLost) {
			t.Errorf("got %v", err)
		}
	})
	t.Run("ByteInAHoleIsDamage", func(t *testing.T) {
		base := testkit.Must(os.Open(filepath.Join(snapshot, memoryFile)))(t)
		defer base.Close()
		flipByte(t, base.Name(), testkit.Must(base.Seek(0, unix.SEEK_HOLE))(t))
		if _, err := rt.Restore(t.Context(), spec, snapshot); !errors.Is(err, runtime.ErrDamaged) {
			t.Errorf("got %v", err)
		}
	})
}

func awaitExit(t *testing.T, g *Guest) runtime.Exit {
	t.Helper()
	testkit.Eventually(t, "the guest ends", g.machine.HasEnded)
	<-g.Done()
	return g.Exit()
}

func TestExitIsLeftWithTheInit(t *testing.T) {
	var batches bytes.Buffer
	for _, record := range []guest.Record{{Kind: guest.Stdout, Text: []byte("goodbye")}, {Kind: guest.Exit, Text: []byte("7")}} {
		text := record.Append(nil)
		testkit.Check(t, guest.WriteMessage(&batches, guest.Batch{Bytes: len(text)}))
		batches.Write(text)
	}
	host, init := net.Pipe()
	var exit *runtime.Exit
	go func() {
		defer host.Close()
		exit = (&Guest{alive: t.Context()}).forwardBatches(host, bufio.NewReader(&batches))
	}()
	answers, err := io.ReadAll(init)
	testkit.Check(t, err)
	if len(answers) != 1 || exit == nil || exit.Code != 7 {
		t.Errorf("%d of the two batches were acknowledged, and the exit is %+v", len(answers), exit)
	}
}

func TestTrialBoots(t *testing.T) {
	testkit.Check(t, findTools(t).bootTrial(t.Context(), t.TempDir(), false, launchTimeout))
}

func TestOnlyATrialThatPassedIsRemembered(t *testing.T) {
	cache := filepath.Join(t.TempDir(), "trial")
	testkit.Check(t, os.WriteFile(cache, []byte(`{"conditions":"a","failure":"as an older sandpit kept it"}`), 0o600))
	for i, step := range []struct {
		conditions                    string
		force, works, tried, accepted bool
	}{
		{conditions: "a", tried: true},
		{conditions: "a", works: true, tried: true, accepted: true},
		{conditions: "a", accepted: true},
		{conditions: "b", works: true, tried: true, accepted: true},
		{conditions: "b", force: true, tried: true},
		{conditions: "b", tried: true},
	} {
		tried := false
		err := cachedTrial(t.Context(), cache, step.conditions, step.force, func() error {
			tried = true
			if !step.works {
				return errors.New("too slow")
			}
			return nil
		})
		if tried != step.tried || (err == nil) != step.accepted {
			t.Errorf("step %d, %+v: tried is %t, and it gave %v", i, step, tried, err)
		}
	}
}
