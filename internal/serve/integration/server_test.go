package integration

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/api"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/ingress"
	"github.com/sandpit/sandpit/internal/ingress/token"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/fake"
	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/state/store"
	"github.com/sandpit/sandpit/internal/testkit"
)

// step is how long a restore or a snapshot takes.
const step = 100 * time.Millisecond

// site is a state directory and the servers that run on it, one after another.
type site struct {
	*server
	t      *testing.T
	tokens *token.Issuer
	// freeMemory and freeDisk are what the engine is told, in bytes.
	freeMemory, freeDisk atomic.Int64
	// unloadable makes every version fail to load.
	unloadable atomic.Bool
}

// server is one process's worth of sandpit.
type server struct {
	home     state.Home
	runtime  *fake.Runtime
	records  *store.Store
	disk     *disk
	engine   *engine.Engine
	catalog  *catalog.Catalog
	handler  http.Handler
	detached bool
	// killed is set once another server has its state.
	killed atomic.Bool

	mu      sync.Mutex
	trouble []string
}

// run gives a test a site, on a clock that moves only when everything waits. A leaked goroutine fails it.
func run(t *testing.T, test func(*site)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &site{t: t, tokens: token.NewIssuer()}
		s.freeMemory.Store(1 << 40)
		s.freeDisk.Store(1 << 40)
		s.start(state.Home(t.TempDir()), &fake.Runtime{Delay: step, Commands: endedCommand})
		defer func() { s.destroy() }()
		test(s)
	})
}

func endedCommand(time.Duration) guest.CommandReply {
	return guest.CommandReply{Status: guest.CommandStatus{Ended: true}}
}

func (s *server) path(parts ...string) string {
	return filepath.Join(string(s.home), filepath.Join(parts...))
}

func (s *site) start(home state.Home, rt *fake.Runtime) {
	s.t.Helper()
	next := &server{home: home, runtime: rt}
	next.records = testkit.Must(store.Open(s.t.Context(), next.path("records.db")))(s.t)
	next.disk = &disk{Table: store.TableOf[engine.Record](next.records, engine.RecordKind)}
	hosts := ingress.NewHosts(ingress.Proxy{Tokens: s.tokens, Answered: func(*engine.Handle, int, *http.Request) {}}, "sandpit.test")
	snapshots := &snapshot.Store{Dir: string(home), Home: home, Durable: true}
	snapshots.CheckFiles = func(dir string) error { return errorOf(os.Stat(filepath.Join(dir, fake.MemoryFile))) }
	next.engine = engine.New(engine.Options{
		Runtime: rt, Snapshots: snapshots, Journal: next.disk, OpenEndpoint: hosts.Open, Observe: next.observe,
		FreeMemory: s.freeMemory.Load,
		FreeDisk:   s.freeDisk.Load,
		Print:      func(*engine.MicroVM, runtime.Line) {},
		Metadata:   func(*engine.MicroVM) http.Handler { return nil },
		Egress:     func(engine.Image, *engine.MicroVM) rules.Grant { return rules.Grant{} },
	})
	next.catalog = testkit.Must(catalog.Open(s.t.Context(), catalog.Options{
		Store: next.records, Snapshots: snapshots, Engine: next.engine, Builder: builder{next.engine, &s.unloadable}, Warn: next.note,
	}))(s.t)
	testkit.Check(s.t, next.engine.Adopt(testkit.Must(next.disk.All())(s.t), func(record engine.Record) (*engine.Version, error) {
		return next.catalog.Loaded(record.ImageARN, record.ImageVersion)
	}, nil))
	microVMs := control.New(control.Options{Backend: control.Local(next.engine), Catalog: next.catalog, Tokens: s.tokens, Hosted: true})
	next.handler = hosts.Around(api.NewHandler(api.Options{Control: microVMs, Catalog: next.catalog, Region: region}))
	s.server = next
}

// restart stops the server as SIGTERM does, and starts another.
func (s *site) restart(whileDown ...func()) {
	s.t.Helper()
	s.catalog.Close()
	s.detach()
	s.crash(whileDown...)
}

func (s *server) detach() { _, s.detached = s.engine.Detach() }

// crash starts another server on a copy of what kill -9 would leave now. The faults stay behind with the old one.
func (s *site) crash(whileDown ...func()) {
	s.t.Helper()
	synctest.Wait()
	home, rt := state.Home(s.t.TempDir()), s.runtime.Clone()
	testkit.Check(s.t, os.CopyFS(string(home), os.DirFS(string(s.home))))
	s.killed.Store(true)
	s.destroy()
	s.server = &server{home: home, runtime: rt}
	for _, change := range whileDown {
		change()
	}
	s.start(home, rt)
}

func (s *server) destroy() {
	if s.engine == nil { // the test failed between two servers
		return
	}
	s.heal()
	s.catalog.Close()
	if !s.detached {
		s.engine.Close(context.Background())
	}
	time.Sleep(time.Minute) // for what was held by a fault
	synctest.Wait()
	s.records.Close()
}

func (s *server) heal() {
	s.runtime.Inject(nil)
	s.disk.freezeAfterChild.Store(false)
	s.disk.set(healthy)
}

func (s *server) observe(_ *engine.MicroVM, event engine.Event) {
	if event.Err != nil {
		s.note(event.Err)
	}
}

func (s *server) note(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trouble = append(s.trouble, err.Error())
}

// log is all the trouble that this server has reported.
func (s *server) log() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.trouble, "\n")
}

type diskState int

const (
	healthy diskState = iota
	full
	frozen
)

// disk is the engine's journal, on a disk that may be full or frozen.
type disk struct {
	store.Table[engine.Record]
	// freezeAfterChild freezes it once any child of a fork has been stored.
	freezeAfterChild atomic.Bool

	mu     sync.Mutex
	state  diskState
	thawed chan struct{}
}

func (d *disk) set(state diskState) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.state == frozen {
		close(d.thawed)
	}
	d.state, d.thawed = state, make(chan struct{})
}

func (d *disk) Put(records ...engine.Record) error {
	d.mu.Lock()
	state, thawed := d.state, d.thawed
	d.mu.Unlock()
	switch state {
	case full:
		return syscall.ENOSPC
	case frozen:
		<-thawed
		return d.Put(records...)
	}
	err := d.PutAll(records, func(r engine.Record) string { return r.ID })
	if d.freezeAfterChild.Load() && records[0].Progress.Forked {
		d.set(frozen)
	}
	return err
}

// builder makes a version of any zip, with no download and no Dockerfile.
type builder struct {
	engine     *engine.Engine
	unloadable *atomic.Bool
}

func (b builder) BuildZip(ctx context.Context, request catalog.BuildRequest) (*catalog.BuildResult, *catalog.Sizes, error) {
	image := request.Image
	image.App.Args = []string{image.Name}
	if err := os.WriteFile(image.Files.Disk(), []byte("files"), 0o600); err != nil {
		return nil, nil, err
	}
	_, err := b.engine.TakeSnapshot(ctx, image, func(runtime.Line) {})
	return &catalog.BuildResult{Image: image}, &catalog.Sizes{}, err
}

func (b builder) Capture(ctx context.Context, vm *engine.Handle, files snapshot.Image) (catalog.BuildResult, error) {
	image, err := vm.Save(ctx, files)
	return catalog.BuildResult{Image: image}, err
}

func (b builder) Prepare(result catalog.BuildResult) (engine.Image, error) {
	if b.unloadable.Load() {
		return engine.Image{}, errors.New("secrets.key cannot be read")
	}
	return result.Image, nil
}
