package stream_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/protocol"
	"github.com/sandpit/sandpit/internal/fleet/stream"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/fake"
	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

// rig is one MicroVM, the worker that has it, and a gateway's client.
type rig struct {
	stream.Client
	t     *testing.T
	vm    *engine.MicroVM
	owner atomic.Pointer[worker]
	// calls counts those that workers are serving, and connections those that the init is.
	calls, connections atomic.Int32
}

// worker is one process: an engine, and a server.
type worker struct {
	*engine.Engine
	options engine.Options
	version *engine.Version
	server  *httptest.Server
	// kill breaks its connections.
	kill context.CancelFunc
}

type noJournal struct{}

func (noJournal) Put(...engine.Record) error { return nil }
func (noJournal) Delete(string) error        { return nil }

func newRig(t *testing.T, launch engine.Launch) *rig {
	if os.Getuid() != 0 {
		testkit.Skip(t, "the init runs commands only as root")
	}
	r := &rig{t: t}
	w := r.newWorker()
	r.vm = testkit.Must(w.Launch(w.version, launch))(t)
	r.Client = stream.Client{ID: r.vm.ID, Route: r.route}
	r.owner.Store(w)
	r.await(engine.Running)
	return r
}

func (r *rig) newWorker() *worker {
	return r.startWorker(engine.Options{
		Runtime: hostRuntime{&fake.Runtime{}, &r.connections}, Journal: noJournal{},
		Snapshots:    &snapshot.Store{Dir: r.t.TempDir(), Home: state.Home(r.t.TempDir())},
		OpenEndpoint: func(*engine.MicroVM) (string, error) { return "endpoint", nil },
		Observe:      func(*engine.MicroVM, engine.Event) {},
		Metadata:     func(*engine.MicroVM) http.Handler { return nil },
		Egress:       func(engine.Image, *engine.MicroVM) rules.Grant { return rules.Grant{} },
		Print:        func(*engine.MicroVM, runtime.Line) {},
	})
}

func (r *rig) startWorker(options engine.Options) *worker {
	t, w := r.t, &worker{Engine: engine.New(options), options: options}
	image := engine.Image{
		App: guest.App{Args: []string{"app"}}, MemoryMiB: 2048, Files: options.Snapshots.ImageAt(t.TempDir()),
		Hooks: engine.Hooks{Port: 8080, Timeouts: map[engine.HookName]time.Duration{engine.HookReady: 0}},
	}
	testkit.Must(w.TakeSnapshot(t.Context(), image, func(runtime.Line) {}))(t)
	w.version = testkit.Must(w.Load(image, func() {}))(t)

	w.server = httptest.NewUnstartedServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		if request.Context().Err() != nil {
			panic(http.ErrAbortHandler)
		}
		r.calls.Add(1)
		defer r.calls.Add(-1)
		stream.Serve(response, request, w.Get(request.URL.Path[1:]))
	}))
	alive, kill := context.WithCancel(context.Background())
	w.kill, w.server.Config.BaseContext = kill, func(net.Listener) context.Context { return alive }
	w.server.StartTLS()
	t.Cleanup(func() {
		r.awaitNoCalls()
		w.server.Close()
		if !w.IsClosed() {
			w.Close(context.Background())
		}
	})
	return w
}

// route leaves all waiting to the worker.
func (r *rig) route(ctx context.Context, _ stream.Wait, call func(*http.Client, string) error) error {
	for {
		server := r.owner.Load().server
		err := call(server.Client(), server.URL+"/"+r.ID)
		again := errors.Is(err, engine.ErrMoved) || errors.Is(err, engine.ErrClosed) || errors.Is(err, protocol.ErrUnreachable)
		if !again || !bounded.Sleep(ctx, time.Millisecond) {
			return err
		}
	}
}

func (r *rig) await(want engine.State) {
	r.t.Helper()
	testkit.Must(r.vm.Await(r.t.Context(), func(state engine.State) bool { return state == want }))(r.t)
}

func (r *rig) awaitNoCalls() {
	r.t.Helper()
	testkit.Eventually(r.t, "every call has ended", func() bool { return r.calls.Load() == 0 && r.connections.Load() == 0 })
}

func (r *rig) suspend() {
	testkit.Check(r.t, r.vm.Suspend())
	r.await(engine.Suspended)
}

func (r *rig) pause() {
	r.suspend()
	testkit.Check(r.t, r.vm.Resume())
	r.await(engine.Running)
}

func (r *rig) terminate() {
	testkit.Check(r.t, r.vm.Terminate())
	r.await(engine.Terminated)
}

// move takes the MicroVM to a new worker.
func (r *rig) move() {
	t, from, to := r.t, r.owner.Load(), r.newWorker()
	testkit.Check(t, r.vm.Move())
	r.await(engine.Suspended)
	testkit.Check(t, r.vm.Leave(t.Context(), to.options.Snapshots.Suspended(r.ID).Dir, func(context.Context) error { return nil }))
	record := r.vm.Record()
	testkit.Check(t, from.Forget(r.vm))
	r.vm = testkit.Must(to.Receive(record, to.version, engine.ByRequest, func() error { return nil }))(t)
	r.owner.Store(to)
	r.await(engine.Running)
}

// restart replaces the worker's process, and leaves the guest running.
func (r *rig) restart() {
	r.stopWorker()
	r.adopt()
	r.await(engine.Running)
}

func (r *rig) stopWorker() {
	old := r.owner.Load()
	old.Detach()
	old.kill()
}

func (r *rig) adopt() {
	next := r.startWorker(r.owner.Load().options)
	testkit.Check(r.t, next.Adopt([]engine.Record{r.vm.Record()}, func(engine.Record) (*engine.Version, error) { return next.version, nil }, nil))
	r.vm = next.Get(r.ID)
	r.owner.Store(next)
}

// disruptions are what a reader or a watch must outlast.
func (r *rig) disruptions() []func() { return []func(){r.pause, r.move, r.restart, r.move, r.pause} }

func wantEnded(t *testing.T, err error, midCall bool) {
	t.Helper()
	if ended, ok := errors.AsType[*engine.EndedError](err); !ok || ended.MidCall != midCall || ended.Reason != "Success." {
		t.Errorf("got %v (%+v), want an end with MidCall %t", err, ended, midCall)
	}
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got %v, want %v", err, want)
	}
}

func wantMissing(t *testing.T, err error, want guest.Missing) {
	t.Helper()
	if failure, ok := errors.AsType[*guest.Failure](err); !ok || failure.Missing != want {
		t.Errorf("got %v, want a missing %s", err, want)
	}
}

// inBackground returns a function that waits for the call.
func inBackground(call func() error) (wait func() error) {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return func() error { return <-result }
}
