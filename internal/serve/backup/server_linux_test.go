package backup

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/fake"
	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/testkit"
)

// rig is a running server with fake guests.
type rig struct {
	*fake.Runtime
	t       *testing.T
	home    state.Home
	engine  *engine.Engine
	version *engine.Version
	stop    func()
	// snapshot takes each guest's snapshots, and images is the catalog.
	snapshot atomic.Pointer[func(dir string) error]
	images   atomic.Pointer[func() []catalog.Image]
}

type rigGuest struct {
	runtime.Savable
	rig *rig
}

func (g rigGuest) Snapshot(_ context.Context, dir string) error { return (*g.rig.snapshot.Load())(dir) }

func (r *rig) Restore(ctx context.Context, spec runtime.Spec, dir string) (runtime.Savable, error) {
	g, err := r.Runtime.Restore(ctx, spec, dir)
	return rigGuest{g, r}, err
}

func (r *rig) Export() ([]catalog.Image, []catalog.Connector) { return (*r.images.Load())(), nil }

// memoryOf is what a guest's snapshot holds. It is long enough to reach the archive's reader at once.
func memoryOf(id string) string { return strings.Repeat(".", bufferBytes) + id }

func saveMemory(dir string) error {
	id := dir[strings.LastIndex(dir, "microvm-"):]
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "memory"), []byte(memoryOf(id)), 0o600),
		os.WriteFile(filepath.Join(dir, "snapshot.json"), []byte(emptyManifest), 0o600))
}

func newRig(t *testing.T) *rig {
	tooLongForASocket := filepath.Join(t.TempDir(), strings.Repeat("long", 30))
	r := &rig{Runtime: &fake.Runtime{}, t: t, home: state.Home(testkit.WriteTree(t, tooLongForASocket, copied))}
	r.snapshot.Store(new(saveMemory))
	r.images.Store(new(func() []catalog.Image { return []catalog.Image{builtImage("a")} }))
	dir := r.home.Server("gvisor")
	testkit.WriteTree(t, dir, map[string]string{socketFile: "", stagingDir + "/1/memory": "of a killed server"})
	unlock := testkit.Must(state.LockServer(dir))(t)
	snapshots := &snapshot.Store{Dir: dir}
	r.engine = engine.New(engine.Options{
		Runtime: r, Snapshots: snapshots,
		OpenEndpoint: func(vm *engine.MicroVM) (string, error) { return vm.ID + ".test", nil },
		Observe:      func(*engine.MicroVM, engine.Event) {},
		Metadata:     func(*engine.MicroVM) http.Handler { return nil },
		Egress:       func(engine.Image, *engine.MicroVM) rules.Grant { return rules.Grant{} },
		Print:        func(*engine.MicroVM, runtime.Line) {},
	})
	image := engine.Image{MemoryMiB: 512, Files: snapshots.ImageAt(t.TempDir())}
	testkit.Must(r.engine.TakeSnapshot(t.Context(), image, func(runtime.Line) {}))(t)
	r.version = testkit.Must(r.engine.Load(image, func() {}))(t)
	r.stop = sync.OnceFunc(testkit.Must(Listen(Server{Dir: dir, Engine: r.engine, Catalog: r, Log: slog.New(slog.DiscardHandler)}))(t))
	t.Cleanup(func() {
		testkit.Eventually(t, "no backup's files are left", func() bool { return len(r.staged()) == 0 })
		r.stop()
		r.engine.Close(context.Background())
		testkit.Check(t, unlock())
	})
	return r
}

func (r *rig) staged() []string { return testkit.Must(names(in(r.home, gvisorDir+stagingDir)))(r.t) }

func (r *rig) await(vm *engine.MicroVM, want engine.State) {
	testkit.Eventually(r.t, "the MicroVM is "+string(want), func() bool { return vm.Status().State == want })
}

func (r *rig) run() *engine.MicroVM {
	vm := testkit.Must(r.engine.Launch(r.version, engine.Launch{}))(r.t)
	r.await(vm, engine.Running)
	return vm
}

func (r *rig) runSuspended() *engine.MicroVM {
	vm := r.run()
	testkit.Check(r.t, vm.Suspend())
	r.await(vm, engine.Suspended)
	return vm
}

// backUpStalled calls meanwhile at the archive's first write.
func (r *rig) backUpStalled(meanwhile func()) ([]byte, Summary, error) {
	var archive bytes.Buffer
	once := sync.OnceFunc(meanwhile)
	summary, err := Write(r.t.Context(), r.home, interruptible{r.t.Context(), func(p []byte) (int, error) {
		once()
		return archive.Write(p)
	}}, defaults)
	return archive.Bytes(), summary, err
}

func wantMemory(t *testing.T, home state.Home, vm, of *engine.MicroVM) {
	t.Helper()
	if got := string(testkit.Must(os.ReadFile(in(home, gvisorDir+"suspended/"+vm.ID+"/memory")))(t)); got != memoryOf(of.ID) {
		t.Errorf("%s has the memory of %s", vm.ID, strings.TrimLeft(got, "."))
	}
}

func TestRunningMicroVMsAreCopiedOneAtATime(t *testing.T) {
	r := newRig(t)
	vms := []*engine.MicroVM{r.run(), r.run(), r.run(), r.runSuspended()}
	fork := testkit.Must(vms[3].Fork(t.Context(), engine.Fork{Count: 1, Suspended: true, Launch: engine.Launch{Payload: "for the run hook"}}))(t)[0]
	r.snapshot.Store(new(func(dir string) error {
		if staged := r.staged(); len(staged) > 2 { // this copy, and the versions
			t.Errorf("the server holds %v", staged)
		}
		return saveMemory(dir)
	}))
	archive, summary := backUp(t, r.home, defaults)
	back := restored(t, archive)
	got := recordsIn(t, back).MicroVMs
	for i, vm := range vms {
		wantMemory(t, back, vm, vm)
		same(t, []any{vm.ID, vm.Endpoint, engine.Suspended, true}, []any{got[i].ID, got[i].Endpoint, got[i].Status.State, got[i].Progress.Started})
	}
	wantMemory(t, back, fork, vms[3])
	same(t, []any{true, false, "for the run hook"}, []any{got[4].Progress.Forked, got[4].Progress.Started, got[4].Progress.Payload})
	if summary.MicroVMs != 5 || len(archive) > 5*bufferBytes || vms[0].Status().State != engine.Running {
		t.Errorf("got %+v, and the first MicroVM is %s", summary, vms[0].Status().State)
	}
}

func TestALayerThatRunningMicroVMsShareGoesInOnce(t *testing.T) {
	r := newRig(t)
	first, second := r.run(), r.run()
	layer := in(r.home, "shared")
	testkit.Check(t, os.WriteFile(layer, bytes.Repeat([]byte{1}, pinBytes), 0o600))
	r.snapshot.Store(new(func(dir string) error {
		return errors.Join(saveMemory(dir), os.Link(layer, filepath.Join(dir, "layer")))
	}))
	archive, _ := backUp(t, r.home, defaults)
	back := restored(t, archive)
	layerOf := func(vm *engine.MicroVM) os.FileInfo {
		return testkit.Must(os.Stat(in(back, gvisorDir+"suspended/"+vm.ID+"/layer")))(t)
	}
	if len(archive) >= 2*pinBytes || !os.SameFile(layerOf(first), layerOf(second)) {
		t.Errorf("the archive has %d bytes, or the layer is no longer shared", len(archive))
	}
}

func TestSkipRunningPausesNothing(t *testing.T) {
	r := newRig(t)
	running, asleep := r.run(), r.runSuspended()
	r.snapshot.Store(new(func(string) error {
		t.Error("a guest was paused")
		return nil
	}))
	if _, _, err := running.Export(t.Context(), t.TempDir(), false); !errors.Is(err, engine.ErrWouldPause) { // as when it has just resumed
		t.Errorf("got %v", err)
	}
	archive, summary := backUp(t, r.home, Options{SkipRunning: true, Timeout: time.Minute})
	got := outcomes(t, restored(t, archive))
	testkit.Contains(t, got[running.ID], "TERMINATED", "--skip-running")
	if got[asleep.ID] != "SUSPENDED" || !summary.Complete() || len(summary.LeftOut) != 1 {
		t.Errorf("got %v from %+v", got, summary)
	}
}

func TestOneBadMicroVMDoesNotSinkTheBackup(t *testing.T) {
	r := newRig(t)
	hung, failing, good := r.run(), r.run(), r.run()
	release := make(chan struct{})
	defer close(release)
	r.snapshot.Store(new(func(dir string) error {
		if strings.HasSuffix(dir, failing.ID) {
			return errors.New("no room")
		}
		if strings.HasSuffix(dir, hung.ID) {
			<-release
		}
		return saveMemory(dir)
	}))
	archive, summary := backUp(t, r.home, Options{Timeout: 2 * time.Second})
	if summary.Complete() || len(summary.LeftOut) != 2 {
		t.Fatalf("got %+v", summary)
	}
	testkit.Contains(t, summary.LeftOut[0].Name+summary.LeftOut[0].Reason, hung.ID, "--timeout")
	testkit.Contains(t, summary.LeftOut[1].Name+summary.LeftOut[1].Reason, failing.ID, "no room")
	back := restored(t, archive)
	wantMemory(t, back, good, good)
	testkit.Contains(t, outcomes(t, back)[hung.ID], "TERMINATED", "could not be copied")
	r.stop() // which does not wait for the guest
}

func TestTheServerWorksOnWhileTheReaderStalls(t *testing.T) {
	r := newRig(t)
	first, ending, resuming := r.runSuspended(), r.run(), r.runSuspended()
	archive, summary, err := r.backUpStalled(func() {
		testkit.Check(t, first.Terminate())
		testkit.Check(t, ending.Terminate())
		testkit.Check(t, resuming.Resume())
		<-first.Done()
		<-ending.Done()
		testkit.Check(t, os.RemoveAll(in(r.home, gvisorDir+snapshot.VersionsDir)))
	})
	testkit.Check(t, err)
	back := restored(t, archive)
	same(t, map[string]string{first.ID: "SUSPENDED", ending.ID: "TERMINATED Success.", resuming.ID: "SUSPENDED"}, outcomes(t, back))
	wantMemory(t, back, first, first)
	same(t, "disk", contents(t, string(back))[gvisorDir+"versions/a-1.0/disk"])
	same(t, true, summary.Complete())
}

func TestAServerThatStopsFailsTheBackup(t *testing.T) {
	r := newRig(t)
	r.run()
	_, _, err := r.backUpStalled(r.stop)
	refused(t, err, "the server stopped", "again")
}

func TestADeadReaderLeavesNothingOnTheServer(t *testing.T) {
	r := newRig(t)
	r.run()
	reader, writer := io.Pipe()
	reader.Close()
	if _, err := Write(t.Context(), r.home, writer, defaults); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}

func TestVersionsThatComeAndGoAreWholeOrAbsent(t *testing.T) {
	r := newRig(t)
	testkit.WriteTree(t, r.home.Server("gvisor"), map[string]string{"versions/built-1.0/disk": "new", "versions/built-1.0/snapshot/snapshot.json": emptyManifest})
	building := builtImage("building")
	building.Versions[0].Result = nil
	var asked atomic.Int64
	r.images.Store(new(func() []catalog.Image {
		if asked.Add(1) == 1 {
			return []catalog.Image{builtImage("a"), builtImage("deleted")}
		}
		return []catalog.Image{builtImage("a"), builtImage("built"), building}
	}))
	archive, summary := backUp(t, r.home, defaults)
	same(t, []LeftOut{{Name: "version 1.0 of building", Reason: "it had not been built yet"}}, summary.LeftOut)
	back := restored(t, archive)
	same(t, []string{"a-1.0", "built-1.0"}, testkit.Must(names(in(back, gvisorDir+snapshot.VersionsDir)))(t))
	if slices.ContainsFunc(recordsIn(t, back).Images, func(image catalog.Image) bool { return image.ID == "deleted" }) {
		t.Error("an image came back without its files")
	}
}
