package catalog

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/monitor/observability"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/runtime/fake"
	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/state/store"
	"github.com/sandpit/sandpit/internal/testkit"
)

const region = "us-east-1"

var plain = Config{BaseImageARN: arn.BaseImage(region), CodeArtifact: CodeArtifact{URI: "s3://bucket/app.zip"}}

// A rig is a catalog over a real store and the fake runtime. It is also the catalog's builder and monitor.
type rig struct {
	*Catalog
	t         *testing.T
	dir       string
	engine    *engine.Engine
	store     *store.Store
	snapshots *snapshot.Store
	// db is a second connection, with which the test obstructs the store.
	db *sql.DB

	mu sync.Mutex
	// during, unless nil, is called in each build.
	during     func(context.Context) error
	discardErr error
	// retentions are the days that the monitor has been told of, with -1 for an image that it must forget.
	retentions []int
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, dir: t.TempDir()}
	path := filepath.Join(r.dir, "records.db")
	r.store = testkit.Must(store.Open(t.Context(), path))(t)
	r.db = testkit.Must(sql.Open("sqlite", "file:"+filepath.ToSlash(path)+"?_pragma=busy_timeout(10000)"))(t)
	r.db.SetMaxOpenConns(1)
	r.snapshots = &snapshot.Store{Dir: r.dir, FreeDiskImage: r.discard}
	r.engine = engine.New(engine.Options{
		Runtime:      &fake.Runtime{},
		Snapshots:    r.snapshots,
		OpenEndpoint: func(*engine.MicroVM) (string, error) { return "endpoint", nil },
		Observe:      func(*engine.MicroVM, engine.Event) {},
		Print:        func(*engine.MicroVM, runtime.Line) {},
	})
	r.open()
	t.Cleanup(func() {
		r.db.Close()
		r.Close()
		r.engine.Close(context.Background())
		r.store.Close()
	})
	return r
}

// inBubble gives the test a rig on a controlled clock.
func inBubble(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t)) })
}

func (r *rig) open() {
	r.t.Helper()
	options := Options{Store: r.store, Snapshots: r.snapshots, Engine: r.engine, Builder: r, Monitor: r, Warn: func(err error) { r.t.Log(err) }}
	r.Catalog = testkit.Must(Open(r.t.Context(), options))(r.t)
}

func (r *rig) restart() {
	r.t.Helper()
	r.Close()
	r.open()
}

func (r *rig) set(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

func (r *rig) BuildZip(ctx context.Context, request BuildRequest) (*BuildResult, *Sizes, error) {
	err := os.WriteFile(request.Image.Files.Disk(), []byte("built"), 0o600)
	var during func(context.Context) error
	r.set(func() { during = r.during })
	if err == nil && during != nil {
		err = during(ctx)
	}
	if err != nil {
		return nil, nil, err
	}
	return &BuildResult{Image: request.Image}, &Sizes{}, nil
}

func (r *rig) Capture(_ context.Context, vm *engine.Handle, files snapshot.Image) (BuildResult, error) {
	return BuildResult{Image: *vm.Version}, os.WriteFile(files.Disk(), []byte("saved"), 0o600)
}

func (r *rig) Prepare(result BuildResult) (engine.Image, error) { return result.Image, nil }

func (r *rig) discard(string) (err error) {
	r.set(func() { err = r.discardErr })
	return err
}

func (r *rig) Watch(_, _ string, settings observability.Settings) (bool, error) {
	r.set(func() { r.retentions = append(r.retentions, settings.RetentionDays) })
	return true, nil
}

func (r *rig) Forget(string) { r.set(func() { r.retentions = append(r.retentions, -1) }) }

// launch acquires the latest version, and releases it.
func (r *rig) launch(imageARN string) error {
	_, release, err := r.Acquire(imageARN, "")
	if err == nil {
		release()
	}
	return err
}

func untilCancelled(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func (r *rig) exec(statement string) {
	r.t.Helper()
	testkit.Must(r.db.Exec(statement))(r.t)
}

// refuse fails each write to the store that meets the condition, as a full disk would.
func (r *rig) refuse(condition string) (stop func()) {
	r.exec("CREATE TRIGGER full_insert BEFORE INSERT ON records WHEN " + condition + " BEGIN SELECT RAISE(FAIL, 'disk full'); END;" +
		"CREATE TRIGGER full_delete BEFORE DELETE ON records BEGIN SELECT RAISE(FAIL, 'disk full'); END")
	return func() { r.exec("DROP TRIGGER full_insert; DROP TRIGGER full_delete") }
}

func (r *rig) create(name string) string {
	r.t.Helper()
	return testkit.Must(r.Create(r.t.Context(), region, name, plain, nil))(r.t).ARN
}

func (r *rig) built(name string) string {
	r.t.Helper()
	imageARN := r.create(name)
	r.await(imageARN, Created)
	return imageARN
}

func (r *rig) state(imageARN string) State {
	image, _ := r.Image(imageARN) // one that is gone has no state
	return image.State
}

func (r *rig) await(imageARN string, want State) {
	r.t.Helper()
	for deadline := time.Now().Add(time.Minute); r.state(imageARN) != want; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("%s is %q, want %q", imageARN, r.state(imageARN), want)
		}
	}
}

// files lists what the versions and uploads hold.
func (r *rig) files() []string {
	return append(testkit.Must(filepath.Glob(filepath.Join(r.dir, "versions", "*")))(r.t), testkit.Must(filepath.Glob(filepath.Join(r.dir, "uploads", "*")))(r.t)...)
}

// microVM returns what Save needs of one.
func (r *rig) microVM(imageARN string) *engine.MicroVM {
	return &engine.MicroVM{Version: testkit.Must(r.Loaded(imageARN, "1.0"))(r.t)}
}

var errHung = errors.New("the call did not return")

// returns guards against a hang.
func returns(call func() error) error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	select {
	case err := <-done:
		return err
	case <-time.After(8 * time.Second):
		return errHung
	}
}
